"""Running a stage's pieces for the values of their nodes, and for results to compare."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import torch
from msgspec.structs import replace
from torch.export import ExportedProgram

from conformance.capture.flows import executorch
from conformance.capture.flows.artifacts import Piece
from conformance.capture.flows.calling import Convention, Conventions
from conformance.capture.flows.gradients import Backward, Gradients
from conformance.capture.flows.results import as_eager_returns
from conformance.capture.flows.stand_ins import StandIns
from conformance.capture.stages import Capture, StageRun
from conformance.data.trace import Observation
from conformance.eager.instance import Forward, Instance, execute, preserving_rng_state
from conformance.eager.observations import Visible, collect_results, summarize_state, without_unheld

_STALE_CODE = ", from the module and not from its graph: is a `recompile()` missing?"


class ArtifactRunner:
    """Runs what a flow yields, on fresh instances of the model's inputs and state."""

    def __init__(self, capture: Capture, given: Instance) -> None:
        self._capture = capture
        self._given = given
        self._names = given.identities()
        # Kept alive, or a tensor that the flow makes could get the id of one of these.
        self._given_state = given.state()
        self._gradients = Gradients(capture.reference)
        self.conventions = Conventions(given)

    def run(self, stage: StageRun, pieces: Sequence[Piece], *, compare: bool) -> None:
        """Add the pieces to the stage, and run those that can be called.

        Results are compared only if one piece stands for the whole model.
        """
        for program in (program for piece in pieces for program in piece.programs):
            stage.add(program)
        alone = len(pieces) == 1
        conventions = [self.conventions.of(piece, alone=alone) for piece in pieces]
        with preserving_rng_state():
            for convention in filter(None, conventions):
                self._run(stage, convention, compare and alone)

    def note_capture(self, stage: StageRun, pieces: Sequence[Piece]) -> None:
        """Run a capture that a step has just made, and note whether it gives eager's gradients."""
        self.run(stage, pieces, compare=self._gradients.are_required)
        stage.observations = None

    def _run(self, stage: StageRun, convention: Convention, compare: bool) -> None:
        # An emitted program has only `out=` ops, which autograd refuses.
        emitted = executorch.is_emitted(convention.piece.programs[0])
        observations: list[Observation] = []
        backwards: list[Backward] = []
        try:
            with torch.no_grad() if emitted else nullcontext():
                for variant in range(1 + len(self._capture.case.more_inputs)):
                    of_graph = self._run_graph(stage, convention, variant)
                    if compare:
                        observations += self._compare(convention, of_graph, variant, backwards)
        except Exception:
            if convention.takes_other_inputs(self._given):
                return
            raise
        if compare and self._gradients.are_required:
            programs = convention.piece.programs
            stage.without_gradients = self._gradients.why_uncompared(
                programs, observations, backwards
            )
            stage.ran_backward = not stage.without_gradients
        kept = (seen for seen in observations if stage.ran_backward or seen.check != "gradients")
        stage.observations = tuple(kept) if compare else None

    def _run_graph(self, stage: StageRun, convention: Convention, variant: int) -> Visible:
        """Run the piece node by node, forward only."""
        instance = self._capture.state_and_inputs(variant)
        stand_ins = StandIns(instance.state(), self._names)
        with convention.prepared(stage, stand_ins):
            call = partial(convention.call, stage, stand_ins)
            return self._collect(instance, call, stand_ins, None)

    def _compare(
        self, convention: Convention, of_graph: Visible, variant: int, backwards: list[Backward]
    ) -> list[Observation]:
        """Call the piece as its user would, and compare that and its graph's run with eager.

        If the call has a backward, that is added to `backwards`.
        """
        capture, thing = self._capture, convention.piece.thing
        of_graph = as_eager_returns(of_graph, capture.reference, variant)
        if "forward" in vars(thing):  # as pipelining forbids a direct call
            return capture.compare(of_graph, variant)
        instance = capture.state_and_inputs(variant)
        stand_ins = StandIns(instance.state(), self._names)
        is_forward = convention.piece.programs[0].role == "forward"
        wanted = self._gradients.are_required and is_forward and torch.is_grad_enabled()
        backward = Backward(instance, stand_ins) if wanted else None
        call = partial(convention.call_as_module, stand_ins)
        found = self._collect(instance, call, stand_ins, backward)
        renamed = as_eager_returns(found, capture.reference, variant)
        if backward:
            backward.is_restructured = renamed is not found
            backwards.append(backward)
        of_module = capture.compare(renamed, variant)
        if isinstance(thing, ExportedProgram):
            return of_module  # its graph only returns what `module()` writes
        return _worse(capture.compare(of_graph, variant), of_module)

    def _collect(
        self, instance: Instance, call: Forward, stand_ins: StandIns, backward: Backward | None
    ) -> Visible:
        initial = summarize_state(instance)
        found = collect_results(execute(instance, call, backward), initial)
        return without_unheld(found, stand_ins.unheld(), self._capture.reference)


def _worse(of_graph: list[Observation], of_module: list[Observation]) -> list[Observation]:
    """Return the graph's results if they are wrong, and else those of the module's own code."""
    if any(seen.deviation for seen in of_graph):
        return [*of_graph, *(seen for seen in of_module if seen.check == "gradients")]
    return [
        replace(seen, deviation=(seen.deviation[0], seen.deviation[1] + _STALE_CODE))
        if seen.deviation and seen.check != "gradients"
        else seen
        for seen in of_module
    ]
