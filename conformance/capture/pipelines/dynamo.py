"""Every graph that Dynamo hands to a backend, across graph breaks."""

from conformance.capture.compiling import Compilation
from conformance.capture.stages import START, Capture
from conformance.data.pipelines import Pipeline
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at


def _run(capture: Capture) -> None:
    capture.record(
        "captured", START, required_at(StageKind.DYNAMO), Compilation(capture, "captured", None).run
    )


PIPELINE = Pipeline(_run, stages=("captured",), pass_stages=("captured",))
