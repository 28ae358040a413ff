"""What a pipeline produced, as plain data: stages > graphs > nodes, beside the eager witness."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from conformance.data.annotations import Annotation
from conformance.data.plain import Plain


class Frame(Plain, frozen=True):
    """A line of the user's code."""

    file: str
    line: int
    function: str
    text: str


class ModuleCall(Plain, frozen=True):
    """A running submodule. `path` is None for one that the model does not own."""

    path: str | None
    type: str
    index: int = 0  # of this call among the module's calls: the `@1` in a stack's key


class TensorType(Plain, frozen=True):
    """A tensor's dtype, shape, device and layout. A size that is no number is symbolic."""

    dtype: str
    shape: tuple[int | str, ...]
    device: str
    strides: tuple[int | str, ...] | None = None
    offset: int | str = 0

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Value(Plain, frozen=True):
    """A fingerprint of a real tensor. Close tensors have close fingerprints, whatever the shape."""

    type: TensorType
    size: int
    norm: float
    projections: tuple[float, float]


Values = tuple[Value | None, ...]
"""The leaves of one result, with None for each that is not a tensor."""


class NodeSource(Plain, frozen=True):
    """One entry of `from_node`."""

    name: str
    target: str
    pass_name: str = ""
    action: str = ""
    from_node: tuple["NodeSource", ...] = field(default=(), name="sources")

    def chain(self) -> Iterator["NodeSource"]:
        yield self
        for source in self.from_node:
            yield from source.chain()


class Culprit(Plain, frozen=True):
    """The code that made a node, changed a field or raised."""

    file: str  # that of an installed package is relative to the package's parent
    function: str
    line: int  # the line that was running
    #: The `file:function` of the helper that it called to do the work. Entries may name either.
    through: str | None = None
    #: The user wrote it or handed it in: it is not torch's, nor a library's that a flow only calls.
    is_users: bool = False

    @property
    def name(self) -> str:
        """Without the line, which changes from release to release."""
        return f"{self.file}:{self.function}"

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


class Author(Plain, frozen=True):
    """Who made a node or changed one of its fields; in Inductor, with the pass and pattern."""

    pass_name: str
    pattern: str | None = None
    culprit: Culprit | None = None


Phase = Literal["forward", "backward", "accumulation"]


class Parent(Plain, frozen=True):
    """A node of an earlier stage. With another phase than `forward`, autograd stands between."""

    id: int
    phase: Phase = "forward"


class WrongSize(Plain, frozen=True):
    """A symbolic expression in a `val` that does not give the real number."""

    what: str  # such as "size 0", "stride 1" or "offset"
    expression: str
    value: int | None  # None if it has a symbol that no input has
    real: int
    is_layout: bool = False


class GraphNode(Plain, frozen=True):
    """An FX node: its structure, what its metadata claims, and what it really computed.

    Each group of attributes has one owner, which its comment names. They are not nested, because
    stored reports hold them flat. A new field adds none: what it reads goes into `meta`.
    """

    # Its structure, from `capture/metadata.py`.
    name: str
    kind: Literal["input", "attribute", "call", "output"]
    op: str  # such as `aten.add.Tensor`
    target: str = ""
    inputs: tuple[str, ...] = ()  # the names of its input nodes
    arguments: str = ""  # with each input as %{name}
    subgraphs: tuple[str, ...] = ()
    unpacks: bool = False  # takes one result out of its input's several
    views: bool = False  # its op makes a view, or writes one back
    calls_graph: bool = False  # it only calls a submodule or delegate whose graph is in the stage
    traits: tuple[str, ...] = ()  # of how it was made, for known defects to match on
    regenerated: bool = False  # torch has marked it as a view that functionalization rebuilt

    # Its `meta` as a whole, from `capture/metadata.py`.
    meta: dict[str, Any] = {}  # the keys that are not torch's, and what has no attribute below
    lacks: tuple[str, ...] = ()  # the fields of an exported program that it does not have at all
    ill_typed: dict[str, str] = {}  # the keys that no rule could read, each with its value's text
    unlisted_keys: tuple[str, ...] = ()  # no rule judges them, and no reason says why

    # What it claims, from the files of `judge/fields/`. `name=` is the key in a report.
    # annotations
    annotation: Annotation = {}  # the user's keys in `custom`
    torch_annotation: Annotation = {}  # the keys that torch itself writes
    # stack_trace
    frames: tuple[Frame, ...] = ()  # the user's frames in `stack_trace`, outermost first
    # module_stack
    modules: tuple[ModuleCall, ...] = ()  # from `nn_module_stack`
    fwd_modules: tuple[ModuleCall, ...] = ()  # from `fwd_nn_module_stack`
    names_root: bool = False  # the stack begins with an entry for the model itself
    root_type: str | None = None  # the class that this entry names
    # source_fn
    source_fn: str | None = None  # the end of `source_fn_stack`
    fwd_source_fn: str | None = None
    source_key: str = "source_fn_stack"  # or `torch_fn`, if `source_fn` was read from there
    # autograd_pairing
    seq_nr: int | None = None
    partitioner_tag: Literal["forward", "backward"] | None = field(default=None, name="tag")
    accumulates: bool = False
    # checkpoint_marks
    recompute: str | None = None  # the checkpoint policy, such as "PREFER_RECOMPUTE"
    marked_backward: bool | None = False  # `autograd_backward`; None if the release has no such key
    # original_aten, provenance, value_meta, static_inputs, descriptors and debug_handles: one each
    original_aten: str | None = None
    from_node: tuple[NodeSource, ...] = field(default=(), name="sources")
    val: tuple[TensorType | None, ...] | None = field(default=None, name="declared")
    static: str | None = None
    descriptors: tuple[str | None, ...] = ()
    debug_handles: tuple[int, ...] = ()  # ExecuTorch's numbers for the ops behind it

    # What it really did, from `capture/recorder.py`.
    runs: tuple[Values, ...] = ()
    holds: tuple[str, ...] = ()  # an input's real identity, such as "parameter lin.weight"
    aliases: tuple[str, ...] | None = None  # the inputs whose memory it shares; None if not known
    wrong_sizes: tuple[WrongSize, ...] = ()
    meta_function: Culprit | None = None  # the one that gives this same wrong `val`

    # Where it came from, as `capture/lineage/` observed while the graph was built.
    id: int = 0  # unique in the cell
    parents: tuple[Parent, ...] = ()  # the nodes of earlier stages that it was made from
    beside: tuple[int, ...] = ()  # the parents that a pass has only put it next to
    derived: str = ""  # how it came from them: kept, copied, traced, differentiated or replaced
    authors: dict[str, Author] = {}  # by check, or "node" for its creation
    decomposed_from: tuple[str, ...] = ()  # the ATen ops whose tracing made it, or what it replaces
    # The nodes of earlier stages whose users it has taken over, or for which it rebuilds a view.
    stands_in_for: tuple[int, ...] = field(default=(), name="bypassed")
    # For each entry of its `from_node` chain, the frozen nodes that the named one stands for.
    named_sources: tuple[tuple[int, ...] | None, ...] = ()  # None if no such node was ever seen

    # How it was judged, which `judge/checking.py` fills in for reports.
    call: int | None = None  # the eager call that it stands for, which its relatives share
    true_frame: Frame | None = None  # the line that eager ran
    true_callers: tuple[Frame, ...] = ()  # the lines that led to it; only in the first stage
    faulty: tuple[str, ...] = ()  # the rules that it breaks, here first or by inheritance
    tie: str = ""  # how it was tied, or why it was not
    #: By rule that it breaks, `Finding.right` for each origin. For `reproduce`, and in no report.
    right_by_origin: dict[str, tuple[dict[str, Any], ...]] = {}

    @property
    def frame(self) -> Frame | None:
        return self.frames[-1] if self.frames else None

    @property
    def backward(self) -> bool:
        return self.partitioner_tag == "backward"

    @property
    def module_calls(self) -> tuple[ModuleCall, ...]:
        """The module stack in the field where torch keeps it for a node of this phase."""
        return (self.fwd_modules or self.modules) if self.backward else self.modules

    @property
    def function(self) -> str | None:
        """The source function in the field where torch keeps it for a node of this phase."""
        return (self.fwd_source_fn or self.source_fn) if self.backward else self.source_fn


Role = Literal["forward", "backward", "joint"]
SourceKey = Literal["source_fn_stack", "torch_fn"]  # Dynamo writes the one, and export the other


class Graph(Plain, frozen=True):
    """One FX graph. A subgraph has its parent's role, and is `within` the ops that call it."""

    name: str  # unique in the stage
    role: Role  # `forward`, `backward` or `joint`
    nodes: tuple[GraphNode, ...]
    within: tuple[str, ...] = ()  # the higher-order ops around a subgraph
    nested_frame: bool = False  # Dynamo began it inside a submodule, after a graph break
    callers: tuple[Frame, ...] = ()  # the user's lines outside the frame at which Dynamo began it
    open_annotation: Annotation = {}  # from `annotate` blocks around the compiled call
    inference: bool = False  # no backward was made for it, whatever was for its stage's others


class Launch(Plain, frozen=True):
    """One call of a kernel, as observed in Inductor's lowering and scheduler."""

    kernel: str
    key: str | None  # under which the mappings list it; None if Inductor gave it none
    #: Each is a post-grad node, followed by the node of its subgraph, if the op has one.
    computes: tuple[tuple[str, ...], ...]
    origins: tuple[str, ...] = ()  # the nodes that Inductor's lowering has put down for it


class StackTrace(Plain, frozen=True):
    """A whole `stack_trace` in short. Two that mark other columns of one line differ."""

    checksum: int
    code: str


class KernelMap(Plain, frozen=True):
    """What Inductor built for one post-grad graph, and its own account of where that came from."""

    graph: str  # the post-grad graph's name
    built: tuple[str, ...] = ()  # the kernels that the generated code calls
    kernel_to_post: dict[str, tuple[str, ...]] = {}
    post_to_kernel: dict[str, tuple[str, ...]] = {}
    pre_to_post: dict[str, tuple[str, ...]] = {}
    post_to_pre: dict[str, tuple[str, ...]] = {}
    code: str = ""
    lines: dict[str, tuple[Frame, ...]] = {}  # only in reports of earlier releases
    launches: tuple[Launch, ...] = ()  # each call of a kernel, in order
    without_code: tuple[str, ...] = ()  # the nodes that no kernel computes, such as views
    lazy: tuple[str, ...] = ()  # the nodes that lowering left as loops or views, and not as buffers
    named_by_op: bool = False  # kernels are named after `original_aten`, as by default
    stack_traces: dict[str, tuple[StackTrace, ...]] = {}  # what Inductor records for each kernel
    untracked: bool = False  # provenance was off, so Inductor recorded no mappings
    # What a profiler's trace knows it by.
    cache_key: str = ""  # the graph's key in a profiler's trace; empty if it was not cached
    compile_id: str = ""  # Dynamo's, such as "0/1"
    process: int = 0  # the id of the process that compiled it


NO_INPUT = "shared with no input"
"""The form of the memory of an output that is no view of an input."""

NOT_HELD = "not in the captured module"
"""The form of a tensor attribute that the model only assigns."""


UNMEASURED = 1e30
"""The size of an error that is no distance: a NaN, another shape, or a gradient that is missing."""


class Observation(Plain, frozen=True):
    """One thing that a caller can see after a run."""

    check: Literal["outputs", "gradients", "mutations"]
    name: str
    form: str  # a container's type, a tensor's dtype and shape, or any other value's repr
    deviation: tuple[str, str] | None = None  # eager's worst element and ours, past tolerance
    changed: bool = False  # by the run; for mutations
    detail: bool = False  # of another observation, as a tensor inside an object; in no snapshot
    size: float | None = None  # of the deviation, as a share of eager's elements
    numeric: bool = False  # it is a tensor or a number
    blank: bool = False  # eager's tensor is all NaN or infinite, so a wrong one would look the same


class Raised(Plain, frozen=True):
    """The error that ended a stage."""

    types: tuple[str, ...]  # the exception's class and its bases
    message: str
    refusal: str | None = None  # torch's reason and the user's line, if it declined on purpose
    culprit: Culprit | None = None
    frame: Frame | None = None  # the innermost line of the user's pass or flow, if that raised

    def __str__(self) -> str:
        return f"{self.types[0]}: {self.message}"


class Event(Plain, frozen=True):
    """An ATen op that a node ran. With no `op`, a node that ran none."""

    graph: str
    node: str
    role: Role  # which of eager's ops it may be: those of one direction, or of both
    op: str = ""
    value: Value | None = None


class Stage(Plain, frozen=True):
    """The graphs and results at one point of a pipeline."""

    name: str  # such as `joint` or `pass:my_pass`
    parent: str | None = None  # the stage that it was made from
    supplies: tuple[str, ...] = ()  # the rules whose fields torch fills in at this stage
    graphs: tuple[Graph, ...] = ()  # subgraphs included
    kernels: tuple[KernelMap, ...] = ()  # one for each graph that Inductor built
    observations: tuple[Observation, ...] | None = None  # None if the stage did not run
    ran_backward: bool = False
    raised: Raised | None = None  # the error that ended it
    stream: tuple[Event, ...] = ()  # of the graphs whose making was not observed
    culprit: Culprit | None = None  # the user's pass, if this stage is one
    last_break: Raised | None = None  # why and where Dynamo last gave up
    # The captures of the model that a flow's step made before it yielded this stage.
    inner_captures: tuple["Stage", ...] = field(default=(), name="sources")
    # The fields that are not required here, but that a node must have right if its parent had.
    gained: tuple[str, ...] = field(default=(), name="keeps")
    is_truth: bool = False  # no eager run exists, so later stages are held to what this claims
    repeats: tuple[str, ...] = ()  # each `pipeline:stage` whose code of torch's ran to make it
    uncompared: str = ""  # why its numbers are not compared with eager's
    awaits_backward: bool = False  # its forward has one, which may not be compiled yet
    narrows_sizes: bool = False  # its flow says that it makes dynamic sizes static
    specialized: tuple[str, ...] = ()  # the symbols that a guard has replaced by now
    without_gradients: str = ""  # why a flow's gradients are not compared, though its results are

    def nodes(self) -> Iterator[tuple[Graph, GraphNode]]:
        return ((graph, node) for graph in self.graphs for node in graph.nodes)


class Step(Plain, frozen=True):
    """The truth about one torch call of the eager run, or about that call's backward."""

    call: int  # the forward step; its own index if it is one; negative for a mere line
    phase: Phase
    function: str
    frames: tuple[Frame, ...]
    annotation: Annotation
    modules: tuple[ModuleCall, ...]
    custom_function: int | None = None  # the `autograd.Function.apply` call that it is part of
    aliases: tuple[int, ...] = ()  # calls that viewed or wrote memory which this one depends on
    checkpoint: Literal["whole", "selective"] | None = None  # the kind of region that it is in
    # It is our own indexing or test, in the plain Python that stands in for `cond` or a loop.
    is_control_flow: bool = field(default=False, name="steers")
    # In torch's Python code: the functions that led to `function`, and those that it called.
    chain: tuple[str, ...] = ()
    enters_module: bool = False  # it is no line, but the moment at which a submodule is called
    reads: tuple[str, ...] = ()  # the model's inputs and state, such as "parameter lin.weight"
    # For a backward that the model runs itself: the call that does so, such as `autograd.grad`.
    caller: int | None = None
    policies: tuple[tuple[str, str], ...] = ()  # each op, and a selective checkpoint's answer
    leniency: str = ""  # as a node's origin: the `Leniency` by which it is one, if any

    @property
    def frame(self) -> Frame | None:
        return self.frames[-1] if self.frames else None

    @property
    def is_in_models_call(self) -> bool:
        """Whether it ran before the model returned, and not in the backward of its outputs."""
        return self.phase == "forward" or self.caller is not None

    @property
    def is_custom_backward(self) -> bool:
        return self.phase == "backward" and self.custom_function == self.call


class EagerOp(Plain, frozen=True):
    """An ATen op of the eager run, or a torch call that needed none."""

    op: str
    step: int
    values: tuple[Value, ...]
    dispatched: bool = True  # false for a torch call that needed no ATen op


class Witness(Plain, frozen=True):
    """What the watched eager run did: the truth that nodes are judged against."""

    steps: tuple[Step, ...] = ()
    ops: tuple[EagerOp, ...] = ()
    lines: tuple[Step, ...] = ()  # each line that ran, once per annotation and module
    module_names: dict[str, str] = {}  # every path of a module, to its name in named_modules()
    model_type: str | None = None  # the class of the root module, which no step lists
    static_inputs: tuple[str, ...] = ()  # the arguments that are parameters, or marked static
    named_values: dict[str, tuple[Value, ...]] = {}  # such as "gradient of input 0"
    observations: tuple[Observation, ...] = ()
    traits: tuple[str, ...] = ()  # of the whole model, for known defects to match on
    visits: tuple[tuple[int, int], ...] = ()  # how many ops had run, and the line that ran then


class Trace(Plain, frozen=True):
    """All that one pipeline made of one case."""

    pipeline: str
    witness: Witness
    stages: tuple[Stage, ...]
    # The stages that were asked for but had nothing to do, as `partitioned` in inference.
    skipped: tuple[str, ...] = ()
    planned: tuple[str, ...] = ()  # the stages that the case asks for, its passes among them
    is_watched: bool = False  # a program made it by itself, and its first stage is not judged

    def ancestors(self, stage: Stage) -> Iterator[Stage]:
        """Yield the stages that this one derives from, nearest first."""
        by_name = {member.name: member for member in self.stages}
        while stage.parent is not None:
            stage = by_name[stage.parent]
            yield stage
