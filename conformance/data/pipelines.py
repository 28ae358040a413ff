"""What a pipeline is, and where pipelines are found. Listing their names imports no torch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from conformance.data.entry_points import extension_names
from conformance.data.errors import unknown

DEFAULT_PIPELINES = (
    "eager",
    "dynamo",
    "export_strict",
    "export_nonstrict",
    "aot_joint",
    "inductor",
)
PROBE = "probe"
EXPORTED_PROGRAM = "exported_program"
CHECK_PASS = "check_pass"
BACKEND_PREFIX = "backend-"
FLOW_PREFIX = "flow-"
PASS_PREFIX = "pass:"
# A finding in a stage that repeats another one has the trait `as:PIPELINE:STAGE`.
REPEATS = "as:"

ENTRY_POINTS = "conformance.pipelines"
_FOLDER = Path(__file__).parents[1] / "capture" / "pipelines"


@dataclass(frozen=True)
class Pipeline:
    """A way to compile a case. `run` records each of its stages in the `Capture` it is given."""

    run: Callable[[Any], None]  # takes a `Capture`
    stages: tuple[str, ...]  # their names, in order
    optional_stages: tuple[str, ...] = ()  # those that run only if a case asks for them
    pass_stages: tuple[str, ...] = ()  # those to which a pass can attach
    #: The predicates of `torch.compiler` that a model finds true in this pipeline.
    while_tracing: tuple[str, ...] = ("is_compiling",)


@cache
def built_in_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("[!_]*.py")))


def pipeline_names() -> list[str]:
    """List the built-in pipelines, and those that other packages add."""
    return in_order([*built_in_names(), *extension_names(ENTRY_POINTS)])


def in_order(names: Iterable[str]) -> list[str]:
    """Sort pipeline names as tables show them, the default ones first, and drop repeats."""
    rank = {name: index for index, name in enumerate(DEFAULT_PIPELINES)}
    return sorted(set(names), key=lambda name: (rank.get(name, len(rank)), name))


def check_pipeline_name(name: str) -> None:
    if not name.startswith((BACKEND_PREFIX, FLOW_PREFIX)) and name not in pipeline_names():
        raise unknown("pipeline", name, pipeline_names())


def name_of(function: Any) -> str:
    """Return the name of a user's pass, flow or backend, looking through `partial`."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def selected_pipelines(
    named: Sequence[str] | None, flows: Sequence[object], backends: Sequence[object]
) -> tuple[str, ...]:
    """Return the named pipelines, and one for each flow and backend.

    If the names pick among the flows or among the backends, the others are left out.
    """
    names = list(named or ())
    for prefix, functions in ((BACKEND_PREFIX, backends), (FLOW_PREFIX, flows)):
        own = [prefix + name_of(function) for function in functions]
        names += own if set(own).isdisjoint(names) else []
    return tuple(dict.fromkeys(names)) or (DEFAULT_PIPELINES if named is None else ())


def split_stage(reference: str) -> tuple[str | None, str]:
    """Split `pipeline:stage`. The pipeline is None where only a stage is named."""
    pipeline, colon, stage = reference.partition(":")
    if not colon or reference.startswith(PASS_PREFIX):
        return None, reference
    return pipeline, stage


def names_stage(references: Iterable[str], pipeline: str, stage: str) -> bool:
    """Whether one of the references, `stage` or `pipeline:stage`, means this stage."""
    return any(
        split_stage(reference) in ((None, stage), (pipeline, stage)) for reference in references
    )
