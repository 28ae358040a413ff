"""Dynamo's capture for export, then the joint graph with descriptors, then its min-cut halves."""

from typing import Any

from torch.fx.traceback import preserve_node_meta

from conformance.capture.joint import Joint
from conformance.capture.program import Program
from conformance.capture.stages import START, Capture, StageRun
from conformance.capture.wrapping import as_module
from conformance.data.pipelines import Pipeline
from conformance.eager.instance import Instance
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at
from conformance.torch_internals.names import internals


class _Captured:
    """Runs the stage `captured`, and keeps its module for the joint graph."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.module: Any = None
        self.instance: Instance | None = None

    def run(self, stage: StageRun) -> None:
        if not stage.is_pass:
            instance = self._capture.instance()
            with preserve_node_meta():
                tracer = internals.capture_for_export(instance.model)
                self.module = tracer(*instance.args, **instance.kwargs)
            self.instance = instance
        stage.apply_pass_to_holder(self.module)
        program, graph = Program(self.module), self.module.graph
        stage.add(program)

        def call(instance: Instance) -> Any:
            inputs = graph.process_inputs(*instance.args, *instance.kwargs.values())
            return graph.process_outputs(stage.run(program, inputs))

        stage.execute(call, backward=True, holder=self.module)


def _run(capture: Capture) -> None:
    parent: str | None = START
    if capture.case.joint_from == "module":
        supplies = required_at(StageKind.JOINT_WITHOUT_DYNAMO)
        joint = Joint(capture, lambda: as_module(capture.instance().model))
    else:
        captured = _Captured(capture)
        parent = capture.record("captured", START, required_at(StageKind.DYNAMO), captured.run)
        supplies = required_at(StageKind.JOINT)
        joint = Joint(capture, lambda: captured.module, captured.instance)
    parent = capture.record("joint", parent, supplies, joint.run_joint)
    if joint.needs_gradients:
        capture.record("partitioned", parent, supplies, joint.run_partitioned)


PIPELINE = Pipeline(
    _run,
    stages=("captured", "joint", "partitioned"),
    pass_stages=("captured", "joint"),
    while_tracing=("is_compiling", "is_exporting"),
)
