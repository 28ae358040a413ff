"""The pipeline of any registered `torch.compile` backend: its input graphs, and its results."""

import torch

from conformance.basics.errors import unknown
from conformance.capture.pipelines import _fields as fields
from conformance.capture.pipelines._compiling import Compilation
from conformance.capture.stages import START, Capture
from conformance.spec.pipelines import BACKEND_PREFIX, Pipeline


def _run(capture: Capture) -> None:
    name = capture.pipeline.removeprefix(BACKEND_PREFIX)
    registered = torch._dynamo.list_backends(exclude_tags=())
    if name not in registered:
        raise unknown("backend", name, registered)
    compilation = Compilation(capture, "captured", torch._dynamo.lookup_backend(name))
    captured = capture.record("captured", START, fields.DYNAMO, compilation.run)
    capture.record("compiled", captured, (), compilation.run)


PIPELINE = Pipeline(_run, stages=("captured", "compiled"), pass_stages=("captured",))
