"""Every graph that Dynamo hands to a backend, across graph breaks."""

from conformance.fields import due_at
from conformance.pipelines._compiling import Compilation
from conformance.pipelines.recording.stages import START, Capture
from conformance.rules.field import StageKind
from conformance.spec.pipelines import Pipeline


def _run(capture: Capture) -> None:
    capture.record(
        "captured", START, due_at(StageKind.DYNAMO), Compilation(capture, "captured", None).run
    )


PIPELINE = Pipeline(_run, stages=("captured",), pass_stages=("captured",))
