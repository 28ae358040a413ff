"""The pipeline of any `torch.compile` backend: the graphs that it gets and hands on; results."""

from conformance.capture.backend_graphs import BackendGraphs
from conformance.capture.compiling import Compiler
from conformance.capture.handed_graphs import STAGES
from conformance.capture.stages import START, Capture
from conformance.data.case import Case
from conformance.data.errors import unknown
from conformance.data.pipelines import BACKEND_PREFIX, Pipeline, name_of
from conformance.eager.instance import Instance
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at
from conformance.torch_internals.names import internals
from conformance.torch_internals.precompiled import compiled_parts


def find_backend(case: Case, pipeline: str, instance: Instance) -> Compiler:
    """Return the backend that a pipeline is named after: the case's or model's, or torch's."""
    name = pipeline.removeprefix(BACKEND_PREFIX)
    own = {part.name: part.function for part in compiled_parts(instance.model).values()}
    own |= {name_of(backend): backend for backend in case.backends}
    registered = internals.list_backends(exclude_tags=())
    if name not in own and name not in registered:
        raise unknown("backend", name, [*own, *registered])
    backend: Compiler = own.get(name) or internals.lookup_backend(name)
    return backend


def _run(capture: Capture) -> None:
    graphs = BackendGraphs(
        capture, find_backend(capture.case, capture.pipeline, capture.instance())
    )
    with graphs.watching():
        captured = capture.record(
            "captured", START, required_at(StageKind.DYNAMO), graphs.compilation.run
        )
        compiled = capture.record_later("compiled", captured, graphs.compilation.run)
    graphs.record(captured)
    capture.stages += graphs.with_repeats(compiled)


PIPELINE = Pipeline(_run, stages=("captured", *STAGES, "compiled"), pass_stages=("captured",))
