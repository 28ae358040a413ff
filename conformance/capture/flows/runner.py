"""Running a stage's pieces for the values of their nodes, and for results to compare."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from msgspec.structs import replace
from torch.export import ExportedProgram

from conformance.capture.flows import executorch
from conformance.capture.flows.artifacts import Piece
from conformance.capture.flows.calling import Convention, Conventions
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

    def _run(self, stage: StageRun, convention: Convention, compare: bool) -> None:
        # An emitted program has only `out=` ops, which autograd refuses.
        emitted = executorch.is_emitted(convention.piece.programs[0])
        try:
            with torch.no_grad() if emitted else nullcontext():
                observations = tuple(self._observations(stage, convention, compare))
        except Exception:
            if convention.takes_other_inputs(self._given):
                return
            raise
        stage.observations = observations if compare else None

    def _observations(
        self, stage: StageRun, convention: Convention, compare: bool
    ) -> Iterator[Observation]:
        capture = self._capture
        for variant in range(1 + len(capture.case.more_inputs)):
            instance = capture.state_and_inputs(variant)
            stand_ins = StandIns(instance.state(), self._names)
            with convention.prepared(stage, stand_ins):
                call = partial(convention.call, stage, stand_ins)
                found = self._results(instance, call, stand_ins)
            if not compare:
                continue
            if "forward" in vars(convention.piece.thing):  # as pipelining forbids a direct call
                yield from self._compared(found, variant)
                continue
            instance = capture.state_and_inputs(variant)
            stand_ins = StandIns(instance.state(), self._names)
            call = partial(convention.call_as_module, stand_ins)
            of_module = self._compared(self._results(instance, call, stand_ins), variant)
            if isinstance(convention.piece.thing, ExportedProgram):
                yield from of_module  # its graph only returns what `module()` writes
            else:
                yield from _worse(self._compared(found, variant), of_module)

    def _results(self, instance: Instance, call: Forward, stand_ins: StandIns) -> Visible:
        initial = summarize_state(instance)
        found = collect_results(execute(instance, call, None), initial)
        return without_unheld(found, stand_ins.unheld(), self._capture.reference)

    def _compared(self, found: Visible, variant: int) -> list[Observation]:
        capture = self._capture
        return capture.compare(as_eager_returns(found, capture.reference, variant), variant)


def _worse(of_graph: list[Observation], of_module: list[Observation]) -> list[Observation]:
    """Return the graph's results if they are wrong, and else those of the module's own code."""
    if any(each.deviation for each in of_graph):
        return of_graph
    return [
        replace(each, deviation=(each.deviation[0], each.deviation[1] + _STALE_CODE))
        if each.deviation
        else each
        for each in of_module
    ]
