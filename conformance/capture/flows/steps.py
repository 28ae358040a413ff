"""The pipeline of a flow: each `yield` is a stage that derives from the one before."""

import inspect
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from conformance.capture.flows.artifacts import KINDS, Piece, frozen, pieces_of
from conformance.capture.flows.inner_captures import InnerCaptures
from conformance.capture.flows.required_fields import with_required_fields
from conformance.capture.flows.runner import ArtifactRunner
from conformance.capture.lineage.culprits import culprit_at
from conformance.capture.saved_program import NO_EAGER_RUN
from conformance.capture.stages import Capture, StageRun
from conformance.data.case import Flow, FlowStage
from conformance.data.errors import InputError
from conformance.data.messages import Progress, Remark, notify
from conformance.data.pipelines import FLOW_PREFIX, Pipeline, name_of, names_stage
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at

_FORM = """a flow is a generator, with a `yield` after each step:
    def lower(model, args):
        program = torch.export.export(model, args)
        yield "exported", program
        yield Stage("quantized", quantize(program), exact=False)"""


class _FlowRecorder:
    """Steps through a flow, and records what it yields."""

    def __init__(self, capture: Capture, flow: Flow) -> None:
        self._capture = capture
        self._flow = flow
        self._given = capture.instance()
        self._runner = ArtifactRunner(capture, self._given)
        self._inner_captures = InnerCaptures(capture, self._given, self._runner)
        self._exact = True
        self._model = self._given.model

    def run(self) -> None:
        capture = self._capture
        if capture.case.program:
            self._model = capture.case.program()
            self._record_program()
        given = len(capture.stages)
        with closing(self._steps()) as steps:
            while self._record_next(steps):
                if names_stage(capture.case.stop_after, capture.pipeline, capture.stages[-1].name):
                    return
        if len(capture.stages) == given:
            raise self._misuse("yields nothing")

    def _record_program(self) -> None:
        """Record the exported program that the flow is given, as the truth for its stages."""
        notify(NO_EAGER_RUN)
        run = StageRun(self._capture, "given")
        run.is_truth = True
        run.attempt(
            partial(
                self._run_pieces, frozen([Piece(self._model)], self._inner_captures.translations)
            )
        )
        self._capture.stages.append(run.frozen(None, required_at(StageKind.EXPORTED)))

    def _steps(self) -> Generator[Any, None, None]:
        given, signature = self._given, inspect.signature(self._flow)
        named = {"kwargs": given.kwargs} if "kwargs" in signature.parameters else {}
        try:
            signature.bind(self._model, given.args, **named)
        except TypeError:
            raise self._misuse("must take (model, args) or (model, args, kwargs)") from None
        if given.kwargs and not named:
            raise self._misuse("has no parameter `kwargs`, and the model is called with some")
        self._generator = self._flow(self._model, given.args, **named)
        if not isinstance(self._generator, Iterator):
            raise self._misuse(f"yields nothing: it returns {type(self._generator).__name__}")
        yield from self._generator

    def _record_next(self, steps: Iterator[Any]) -> bool:
        """Run the flow to its next `yield` and record that stage. Return whether to go on."""
        stages = self._capture.stages
        parent = stages[-1].name if stages else None
        failed = StageRun(self._capture, f"step after {parent}" if parent else "first step")
        yielded: list[Any] = []
        failed.attempt(lambda _: self._take_step(steps, yielded), by=self._flow)
        if failed.raised:
            stages.append(failed.frozen(parent, ()))
        if not yielded:
            return False
        step = self._as_stage(yielded[0])
        run = StageRun(self._capture, step.name)
        notify(Progress(self._capture.pipeline, step.name))
        frame = getattr(self._generator, "gi_frame", None)
        run.culprit = culprit_at(frame) if frame else None
        pieces = frozen(pieces_of(step.artifact), self._inner_captures.translations)
        programs = [program for piece in pieces for program in piece.programs]
        run.inner_captures, run.repeats = self._inner_captures.take(programs)
        self._exact &= step.exact
        run.narrows_sizes = step.narrows_sizes
        run.attempt(partial(self._run_pieces, pieces))
        stages.append(with_required_fields(run.frozen(parent, ()), stages, pieces))
        return not run.raised

    def _take_step(self, steps: Iterator[Any], yielded: list[Any]) -> None:
        with self._inner_captures.watching():
            yielded += islice(steps, 1)

    def _run_pieces(self, pieces: list[Piece], run: StageRun) -> None:
        self._runner.run(run, pieces, compare=self._exact)
        if not self._exact:
            run.uncompared = "the flow says that it is not exact"
        elif run.observations is None:
            run.uncompared = "it cannot be called as the model is"
            where = f"{self._capture.pipeline}:{run.name}"
            notify(Remark(f"{where} cannot be called as the model is, so no results are compared"))

    def _as_stage(self, yielded: Any) -> FlowStage:
        is_pair = isinstance(yielded, tuple) and len(yielded) == 2 and isinstance(yielded[0], str)
        step = FlowStage(*yielded) if is_pair else yielded
        if not isinstance(step, FlowStage):
            raise self._misuse(f"yields {type(step).__name__}, and not a name with an artifact")
        if not step.name.strip() or not step.name.isprintable() or ":" in step.name:
            raise self._misuse(
                f"yields the name {step.name!r}, but a name is one line, with no colon"
            )
        if any(stage.name == step.name for stage in self._capture.stages):
            raise self._misuse(f"yields the name {step.name!r} twice")
        if not pieces_of(step.artifact):
            raise self._misuse(
                f"yields {type(step.artifact).__name__} as {step.name!r}, which holds no graph. "
                f"It must be {KINDS}"
            )
        return step

    def _misuse(self, what: str) -> InputError:
        return InputError(f"the flow {name_of(self._flow)} {what}; {_FORM}")


def _run(capture: Capture) -> None:
    name = capture.pipeline.removeprefix(FLOW_PREFIX)
    _FlowRecorder(capture, next(flow for flow in capture.case.flows if name_of(flow) == name)).run()


PIPELINE = Pipeline(_run, stages=(), while_tracing=("is_compiling", "is_exporting"))
