"""What a case is. docs/reference/cases.md describes every field."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from conformance.data.declaration import Declaration
from conformance.data.errors import InputError, unknown
from conformance.data.expectations import Expectation, Kernel, Node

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
class Stage(Declaration):
    """A stage with options, which a flow may yield in place of `name, artifact`."""

    name: str
    artifact: Any
    _: KW_ONLY
    exact: bool = True  # false if the step changes numbers on purpose
    narrows_sizes: bool = False  # true if the step makes a dynamic size static on purpose

    def __post_init__(self) -> None:
        self._require("name", str, "a string")
        self._require("exact", bool, "True or False")
        self._require("narrows_sizes", bool, "True or False")
