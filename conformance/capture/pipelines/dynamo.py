"""Every graph that Dynamo hands to a backend, across graph breaks."""

from conformance.capture import fields
from conformance.capture.compiling import Compilation
from conformance.capture.session import START, Capture
from conformance.pipeline import Pipeline


def _run(capture: Capture) -> None:
    capture.record("captured", START, fields.DYNAMO, Compilation(capture, "captured", None).run)


PIPELINE = Pipeline(_run, stages=("captured",), pass_stages=("captured",))
