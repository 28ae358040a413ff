"""What a case file declares. docs/generated/python.md is made from the comments here."""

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
    """Selects nodes, and states facts about each. A field left at `None` is not looked at.

    The expectation fails if its stage cannot run, or if it selects no node and `count` is not 0.
    """

    # Selectors.
    #: Selects by op: `"add"` at any level, `"aten.add"` in any overload, or `"aten.add.Tensor"`. It
    #: can also be a list of ops, `"input"` or `"output"`. The default is every call.
    op: Names | None = None
    _: KW_ONLY
    stage: Names | None = None  # selects in these stages; by default in all that have graphs
    source: str | None = None  # selects the nodes whose line contains this text
    module: str | None = None  # selects by the path of the innermost module; `""` is the model
    phase: Literal["forward", "backward"] | None = None  # selects by the node's tag
    graph: Literal["forward", "backward", "joint"] | None = None  # selects by the graph
    within: str | None = None  # selects in the subgraphs of this higher-order op; `""` is the top
    #: Selects the input that really receives `"input 0"`, `"parameter lin.weight"`, `"buffer b"` or
    #: `"attribute t"`.
    holds: str | None = None

    # Facts about the selection as a whole.
    count: int | None = None  # how many nodes are selected
    annotations: Sequence[Mapping[str, object]] | None = None  # one for each node, in graph order

    # Facts about each selected node.
    #: Exactly this dict; torch's own keys count only if it names them.
    annotation: Mapping[str, object] | None = None
    line: str | None = None  # the text of the innermost line of the user's code
    modules: Sequence[str] | None = None  # the paths in the module stack, outermost first
    source_fn: str | None = None  # the name of the source function or module class
    original_aten: str | None = None  # the op in `meta["original_aten"]`
    backward_of: str | None = None  # the op of the forward node that `seq_nr` leads to
    #: The `from_node` chain, depth first, in entries such as `"replace+create add by my_pass"`. The
    #: `by` part may be left out.
    provenance: Sequence[str] | None = None
    #: Whether it is a static input, or a type such as `"unguarded"`.
    static: str | bool | None = None
    value: str | None = None  # its `val` or `example_value`, such as `"float32[4, 3]"`
    descriptor: str | None = None  # such as `"output 0, gradient of parameter weight"`
    stack: Sequence[str] | None = None  # the texts of the user's frames, outermost first
    calls: Sequence[int] | None = None  # each module's call number from 0: the `@1` in its key
    strides: Sequence[int] | None = None  # the strides of its `val`
    offset: int | None = None  # the storage offset of its `val`
    recompute: str | None = None  # its checkpoint policy, such as `"PREFER_RECOMPUTE"`, or `""`

    device: Device | None = None  # check this expectation only on that device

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

    ops: Sequence[str]  # such as `["sin", "mul"]`
    _: KW_ONLY
    kind: Literal["generated", "extern"] | None = None  # by default either
    graph: Literal["forward", "backward"] = "forward"  # the graph that launches it
    device: Device | None = None  # check this expectation only on that device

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

    dims: Mapping[str, int]  # such as `{"dp": 2, "tp": 4}`
    _: KW_ONLY
    #: With `"fake"` the cell is rank 0 of a fake process group. Collectives move no data, so this
    #: checks metadata and not numbers. With `"real"` each rank is a process, on gloo or NCCL. All
    #: ranks must have the same metadata, and results must equal those on a mesh of one rank. So the
    #: outputs must be DTensors, or replicated.
    ranks: Literal["fake", "real"] = "fake"

    def __post_init__(self) -> None:
        self._require("dims", Mapping, "a dict of sizes by dimension name")
        if self.ranks not in ("fake", "real"):
            raise unknown("kind of ranks", self.ranks, ["fake", "real"])


@dataclass(frozen=True)
class Tolerance(Declaration):
    """How far results may be from eager's. It replaces the default limits."""

    rtol: float  # as in `torch.allclose`
    atol: float  # the same, but it grows with the tensor's median size where that is above 1


@dataclass(frozen=True)
class Rejects(Declaration):
    """A pipeline, or one `pipeline:stage`, refuses this model by design."""

    where: str  # a pipeline, or `pipeline:stage`
    error: type[BaseException] | str  # the type that it must raise, or its name
    match: str  # a regular expression for the message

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

    #: What the case needs; without it the case is `unsupported`. Name a feature (`annotate`,
    #: `annotate_fn`, `joint_capture`, `distributed`, `cpu`, `cuda`), a package (`executorch`,
    #: `onnx`, `onnxscript`, `torchao`, `torchvision`, `transformers`, `triton`), or the dotted path
    #: of anything in any package. If this is a literal list, the file may import what is missing.
    requires: Sequence[str] = ()
    #: Settings of torch, such as `{"dynamo.capture_scalar_outputs": True}`. The prefixes are
    #: `dynamo`, `export`, `functorch`, `fx` and `inductor`.
    config: Mapping[str, object] = field(default_factory=dict)
    tags: Sequence[str] = ()  # words that `-k` selects by
    upstream: Sequence[str] = ()  # links to upstream issues

    def __post_init__(self) -> None:
        for name in ("requires", "tags", "upstream"):
            self._require_list(name, str, "strings")
        self._require("config", Mapping, "a dict")


@dataclass(frozen=True)
class Case(_Described):
    """A model and its inputs, with what must be true of its graphs.

    Only `model` and `inputs` are required. They are called again, with fixed seeds, for every
    execution.
    """

    model: Factory  # returns a module or a function
    inputs: Factory  # returns the positional arguments; a namedtuple reaches torch as one
    _: KW_ONLY
    kwargs: Factory | None = None  # returns the keyword arguments
    more_inputs: Sequence[Factory] = ()  # like `inputs`, for instance for a `cond`'s other branch
    expect: Sequence[Expectation] = ()  # the `Node`s and `Kernel`s that the graphs must have
    rejects: Sequence[Rejects] = ()  # the errors that torch must raise
    pipelines: Sequence[str] | None = None  # by default six, or none beside flows and backends
    stages: Sequence[str] = ()  # optional stages to add
    stop_after: Sequence[str] = ()  # leave out the default stages that come after these
    #: Your passes by stage, as in `{"joint": [my_pass]}`. A pass edits a `GraphModule`, or returns
    #: a `GraphModule` or a `PassResult`. At export's `captured` and `decomposed` it may also return
    #: an `ExportedProgram`.
    passes: Mapping[str, Sequence[Pass]] = field(default_factory=dict)
    #: As for `torch.export`. `dynamo` and `inductor` mark the same dimensions as dynamic, and
    #: `aot_joint` stays static.
    dynamic_shapes: Any = None
    dynamic: bool = False  # as for `torch.compile`
    export_options: Mapping[str, object] = field(default_factory=dict)  # for `torch.export.export`
    joint_from: Literal["dynamo", "module"] = "dynamo"  # `"module"`: `aot_joint` skips Dynamo
    mesh: Mesh | None = None  # every factory then takes the `DeviceMesh` as its argument
    tolerance: Tolerance | None = None  # how far results may be from eager's
    inference: bool = False  # run under `torch.no_grad()`, with no backward
    #: Returns a context manager, as in `lambda: torch.autocast("cpu")`. The factories, the eager
    #: run and the compilation all run inside it.
    context: Callable[[], AbstractContextManager[object]] | None = None
    #: Annotate each call of the first graph with `{"audit_module": PATH}`, and require later stages
    #: to keep that. An audit sets it.
    label_modules: bool = False
    flows: Sequence[Flow] = ()  # your toolchains; each is the pipeline `flow-NAME`
    backends: Sequence[Callable[..., Any]] = ()  # each is the pipeline `backend-NAME`
    program: Factory | None = None  # set by an audit: the `ExportedProgram` behind `model`
    shared: Callable[[], Sequence[object]] = tuple  # set by an audit: objects that `model` reuses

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
    """A fact that is not about a graph, such as a count of recompilations.

    It is one cell, in the pipeline `probe`. It runs on one thread, but has none of the harness's
    other settings of torch.
    """

    run: Callable[[], object]  # may raise `UnsupportedError` if it finds a feature absent
    expected: object  # what `run()` must return

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("run", Callable, "a function without arguments")


@dataclass(frozen=True)
class FlowStage(Declaration):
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
