"""Running a stage's pieces for the values of their nodes, and for results to compare."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch.export import ExportedProgram

from conformance.data.trace import Observation
from conformance.eager.instance import Call, Instance, execute, preserving_rng_state
from conformance.eager.observations import Visible, before, visible, without_unheld
from conformance.pipelines.flows import executorch
from conformance.pipelines.flows.artifacts import Piece
from conformance.pipelines.flows.calling import Convention, Conventions
from conformance.pipelines.flows.results import as_eager_returns
from conformance.pipelines.flows.stand_ins import StandIns
from conformance.pipelines.recording.stages import Capture, StageRun


class ArtifactRunner:
    """Runs what a flow yields, on fresh instances of the model's inputs and state."""

    def __init__(self, capture: Capture, given: Instance) -> None:
        self._capture = capture
        self._given = given
        self._names = given.identities()
        self._given_state = (
            given.state()
        )  # alive, or a tensor that the flow makes could get one's id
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
        for instance in capture.instances():
            stand_ins = StandIns(instance.state(), self._names)
            with convention.prepared(stage, stand_ins):
                found = _results(instance, partial(convention.call, stage, stand_ins), stand_ins)
            if not compare:
                continue
            if isinstance(convention.piece.thing, ExportedProgram):
                instance = capture.instance(instance.variant)
                stand_ins = StandIns(instance.state(), self._names)
                found = _results(instance, partial(convention.call_as_module, stand_ins), stand_ins)
            found = as_eager_returns(found, capture.reference, instance.variant)
            yield from capture.compare(found, instance.variant)


def _results(instance: Instance, call: Call, stand_ins: StandIns) -> Visible:
    initial = before(instance)
    return without_unheld(visible(execute(instance, call, None), initial), stand_ins.unheld())
