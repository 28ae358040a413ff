"""Plain eager, unwatched. It must repeat the witness's run, or nothing can be compared with it."""

from conformance.capture.stages import START, Capture
from conformance.data.pipelines import Pipeline
from conformance.eager.instance import call_model


def _run(capture: Capture) -> None:
    capture.record("run", START, (), lambda stage: stage.execute(call_model, backward=True))


PIPELINE = Pipeline(_run, stages=("run",), while_tracing=())
