"""The pipeline of any `torch.compile` backend: the graphs that it gets and hands on; results."""

import torch

from conformance.basics.errors import unknown
from conformance.capture.pipelines import _fields as fields
from conformance.capture.pipelines._compiling import Compiler
from conformance.capture.pipelines._handing_on import STAGES, HandingOn
from conformance.capture.stages import START, Capture
from conformance.spec.case import Case
from conformance.spec.pipelines import BACKEND_PREFIX, Pipeline, name_of


def find_backend(case: Case, pipeline: str) -> Compiler:
    name, own = pipeline.removeprefix(BACKEND_PREFIX), {name_of(b): b for b in case.backends}
    registered = torch._dynamo.list_backends(exclude_tags=())
    if name not in own and name not in registered:
        raise unknown("backend", name, [*own, *registered])
    return own.get(name) or torch._dynamo.lookup_backend(name)


def _run(capture: Capture) -> None:
    handing = HandingOn(capture, find_backend(capture.case, capture.pipeline))
    with handing.watching():
        captured = capture.record("captured", START, fields.DYNAMO, handing.compilation.run)
        compiled = capture.record_later("compiled", captured, handing.compilation.run)
    handing.record(captured)
    capture.stages += handing.with_repeats(compiled)


PIPELINE = Pipeline(_run, stages=("captured", *STAGES, "compiled"), pass_stages=("captured",))
