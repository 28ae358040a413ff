"""Every graph that Dynamo hands to a backend, across graph breaks."""

from conformance.capture.pipelines import _fields as fields
from conformance.capture.pipelines._compiling import Compilation
from conformance.capture.stages import START, Capture
from conformance.spec.pipelines import Pipeline


def _run(capture: Capture) -> None:
    capture.record("captured", START, fields.DYNAMO, Compilation(capture, "captured", None).run)


PIPELINE = Pipeline(_run, stages=("captured",), pass_stages=("captured",))
