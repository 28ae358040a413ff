"""What a case file declares. docs/reference/cases.md describes every field."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

from conformance.data.errors import InputError, unknown

# `requires` can name these. They are listed, so that a misspelt one is not a case that never runs.
OPTIONAL_PACKAGES = (
    "executorch",
    "onnx",
    "onnxscript",
    "torchao",
    "torchvision",
    "transformers",
    "triton",
)

Flow = Callable[..., Iterator[Any]]
Factory = Callable[..., Any]
Pass = Callable[[Any], object]
Names = str | Sequence[str]
Device = Literal["cpu", "cuda"]


class Declaration:
    """Base of the frozen dataclasses that make up a case."""

    def __new__(cls, *args: Any, **given: Any) -> Self:
        fields = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        for name in given:
            if name not in fields:
                raise unknown(f"{cls.__name__} field", name, fields)
        return super().__new__(cls)

    def _require(self, name: str, kind: Any, wanted: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, kind):
            raise InputError(f"`{name}` must be {wanted}, not {type(value).__name__}")

    def _require_list(self, name: str, kind: Any, wanted: str) -> None:
        self._require(name, list | tuple, f"a list of {wanted}")
        for item in getattr(self, name):
            if not isinstance(item, kind):
                raise InputError(f"`{name}` must hold {wanted}, not {type(item).__name__}")


def as_names(names: Names | None) -> tuple[str, ...]:
    """Turn one name, several names or None into a tuple."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


class _Expectation(Declaration):
    def __str__(self) -> str:
        fields = dataclasses.asdict(self)  # type: ignore[call-overload]
        given = (f"{name}={value!r}" for name, value in fields.items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"


def _require_device(device: Device | None) -> None:
    if device not in (None, "cpu", "cuda"):
        raise unknown("device", str(device), ["cpu", "cuda"])


@dataclass(frozen=True)
class Node(_Expectation):
    """Selects nodes, and states facts about each. A field left at `None` is not looked at."""

    # Selectors.
    op: Names | None = None
    _: KW_ONLY
    stage: Names | None = None
    source: str | None = None
    module: str | None = None
    phase: Literal["forward", "backward"] | None = None
    graph: Literal["forward", "backward", "joint"] | None = None
    within: str | None = None
    holds: str | None = None

    # Facts about the selection as a whole.
    count: int | None = None
    annotations: Sequence[Mapping[str, object]] | None = None

    # Facts about each selected node.
    annotation: Mapping[str, object] | None = None
    line: str | None = None
    modules: Sequence[str] | None = None
    source_fn: str | None = None
    original_aten: str | None = None
    backward_of: str | None = None
    provenance: Sequence[str] | None = None
    static: str | bool | None = None
    value: str | None = None
    descriptor: str | None = None
    stack: Sequence[str] | None = None
    calls: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    offset: int | None = None
    recompute: str | None = None

    device: Device | None = None  # the only one on which it is expected

    def __post_init__(self) -> None:
        _require_device(self.device)
        if self.phase not in (None, "forward", "backward"):
            raise unknown("phase", str(self.phase), ["forward", "backward"])
        if self.graph not in (None, "forward", "backward", "joint"):
            raise unknown("graph", str(self.graph), ["forward", "backward", "joint"])
        self._require("annotation", Mapping | None, "a dict")
        self._require("count", int | None, "a whole number")
        for name in ("annotations", "modules", "provenance", "stack", "calls", "strides"):
            self._require(name, list | tuple | None, "a list")


@dataclass(frozen=True)
class Kernel(_Expectation):
    """Expects a kernel of Inductor's that maps to post-grad nodes with exactly these ops."""

    ops: Sequence[str]
    _: KW_ONLY
    kind: Literal["generated", "extern"] | None = None
    graph: Literal["forward", "backward"] = "forward"
    device: Device | None = None

    def __post_init__(self) -> None:
        _require_device(self.device)
        self._require_list("ops", str, "op names")

    @property
    def stage(self) -> str:
        return "kernels"


Expectation = Node | Kernel


@dataclass(frozen=True)
class Mesh(Declaration):
    """A device mesh, by dimension name. The case's factories take it as their argument."""

    dims: Mapping[str, int]
    _: KW_ONLY
    ranks: Literal["fake", "real"] = "fake"

    def __post_init__(self) -> None:
        self._require("dims", Mapping, "a dict of sizes by dimension name")
        if self.ranks not in ("fake", "real"):
            raise unknown("kind of ranks", self.ranks, ["fake", "real"])


@dataclass(frozen=True)
class Tolerance(Declaration):
    """How far results may be from eager's."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Rejects(Declaration):
    """A pipeline, or one `pipeline:stage`, refuses this model by design."""

    where: str
    error: type[BaseException] | str
    match: str

    def __post_init__(self) -> None:
        try:
            re.compile(self.match)
        except re.error as error:
            raise InputError(f"`match` is not a regular expression: {error}") from None

    @property
    def error_name(self) -> str:
        return self.error if isinstance(self.error, str) else self.error.__name__


@dataclass(frozen=True, kw_only=True)
class _Described(Declaration):
    """The fields that `Case` and `Probe` share."""

    requires: Sequence[str] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    tags: Sequence[str] = ()
    upstream: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("requires", "tags", "upstream"):
            self._require_list(name, str, "strings")
        self._require("config", Mapping, "a dict")


@dataclass(frozen=True)
class Case(_Described):
    """A model and its inputs, with what must be true of its graphs."""

    model: Factory
    inputs: Factory
    _: KW_ONLY
    kwargs: Factory | None = None
    more_inputs: Sequence[Factory] = ()
    expect: Sequence[Expectation] = ()
    rejects: Sequence[Rejects] = ()
    pipelines: Sequence[str] | None = None
    stages: Sequence[str] = ()
    stop_after: Sequence[str] = ()
    passes: Mapping[str, Sequence[Pass]] = field(default_factory=dict)
    dynamic_shapes: Any = None
    dynamic: bool = False
    export_options: Mapping[str, object] = field(default_factory=dict)
    joint_from: Literal["dynamo", "module"] = "dynamo"
    mesh: Mesh | None = None
    tolerance: Tolerance | None = None
    inference: bool = False
    context: Callable[[], AbstractContextManager[object]] | None = None
    label_modules: bool = False
    flows: Sequence[Flow] = ()
    backends: Sequence[Callable[..., Any]] = ()
    program: Factory | None = None  # an audit's ExportedProgram, of which `model` is the module
    shared: Callable[[], Sequence[object]] = tuple  # what an audit's `model` returns at every call

    def __post_init__(self) -> None:
        super().__post_init__()
        if hasattr(self.model, "named_modules") and not isinstance(self.model, type):
            raise InputError("`model` must be a factory, not a module: write `lambda: Model(...)`")
        self._require("model", Callable, "a function that returns a module or a function")
        self._require("inputs", Callable, "a function that returns the positional arguments")
        self._require("kwargs", Callable | None, "a function that returns a dict")
        self._require_list("more_inputs", Callable, "functions like `inputs`")
        self._require_list("expect", Node | Kernel, "Node or Kernel")
        self._require_list("rejects", Rejects, "Rejects")
        self._require_list("flows", Callable, "generator functions")
        self._require_list("backends", Callable, "functions")
        self._require_list("stages", str, "stage names")
        self._require_list("stop_after", str, "stage names")
        self._require("passes", Mapping, "a dict of lists of functions by stage")
        self._require("export_options", Mapping, "a dict")
        self._require("mesh", Mesh | None, "a Mesh")
        self._require("tolerance", Tolerance | None, "a Tolerance")
        self._require("inference", bool, "True or False")
        if isinstance(self.context, AbstractContextManager):
            raise InputError("`context` is entered more than once: write `lambda: manager(...)`")
        self._require("context", Callable | None, "a function that returns a context manager")
        if self.pipelines is not None:
            self._require_list("pipelines", str, "pipeline names")
        if self.joint_from not in ("dynamo", "module"):
            raise unknown("`joint_from`", self.joint_from, ["dynamo", "module"])


@dataclass(frozen=True)
class Probe(_Described):
    """A fact that is not about a graph: `run()` returns plain data, which must be `expected`."""

    run: Callable[[], object]
    expected: object

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("run", Callable, "a function without arguments")


@dataclass(frozen=True)
class FlowStage(Declaration):
    """`conformance.Stage`: a stage with options, which a flow may yield for `name, artifact`."""

    name: str
    artifact: Any
    _: KW_ONLY
    exact: bool = True  # false if the step changes numbers on purpose
    narrows_sizes: bool = False  # true if the step makes a dynamic size static on purpose

    def __post_init__(self) -> None:
        self._require("name", str, "a string")
        self._require("exact", bool, "True or False")
        self._require("narrows_sizes", bool, "True or False")
