"""Plain eager, unwatched. It must repeat the witness's run, or nothing can be compared with it."""

from conformance.eager.instance import call_model
from conformance.pipelines.recording.stages import START, Capture
from conformance.spec.pipelines import Pipeline


def _run(capture: Capture) -> None:
    capture.record("run", START, (), lambda stage: stage.execute(call_model, backward=True))


PIPELINE = Pipeline(_run, stages=("run",), while_tracing=())
