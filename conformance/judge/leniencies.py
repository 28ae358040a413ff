"""Every way in which a node passes without an exact match with one known call of eager's.

Reports count each by its label, and docs/generated/fields.md lists them. There are three sorts:

- Tying gives a node an origin that it did not observe. That `Step` is marked, and is counted where
  the node agrees with no other.
- A rule accepts a second value, and returns `Correct(leniency)`.
- An `Exemption` of a field replaces the rule's outcome.
"""

from enum import StrEnum
from typing import Self


class Leniency(StrEnum):
    """The name under which reports store it, the reason for it, and the name to show."""

    reason: str
    text: str

    def __new__(cls, label: str, reason: str = "", text: str = "") -> Self:
        member = str.__new__(cls, label)
        member._value_, member.reason, member.text = label, reason, text or label
        return member

    # In tying.

    ANY_ORIGIN = (
        "agrees with one of several origins",
        "A fused node does the work of several calls, but can hold the metadata of only one.",
    )
    DROPPED_TWIN = (
        "names an eager op with the same result, which no node runs",
        "Of two identical ops, a compiler may drop either one.",
    )
    OTHER_RESULT = (
        "aligned with an eager op by its name and shape, or by its values alone",
        "Random numbers and rounding differ from eager's, and export renames some calls.",
    )
    PLACED = (
        "runs no op of eager's, and names a line that ran at that point",
        "Eager runs no op for a size or an assertion, so only its position is known.",
    )
    PLACED_TOO = (
        "runs an op of eager's, and names another line that ran at that point",
        "One node may replace a whole user function, and then has the line that calls it.",
    )
    MOSTLY_WITHOUT_LINEAGE = (
        "aligned with eager, in a graph where a minority of calls has lineage",
        "Most of the graph was made by a tool that the harness cannot observe.",
    )
    SHARED_MEMORY = (
        "rebuilt view that names a call which shares its memory",
        "Functionalization rebuilds a view where its memory is written, or next read.",
    )
    SUBGRAPH = (
        "made from a higher-order op, and names a call in its body",
        "When a body is inlined, all its nodes appear to come from the op that called it.",
    )
    NEIGHBOUR = (
        "has no lineage, and names the call of a node next to it",
        "A pass inserted the node without replacing another.",
    )
    EQUAL_VALUES = (
        "has no lineage, and names an eager op with the same values",
        "Nothing else shows where it came from.",
    )

    # In the rules.

    TAG_ADDED = (
        "tag that the user's pass added or changed",
        "No `annotate` of the model uses its key, so eager has no value for it.",
    )
    LABEL_BEGINS = (
        "the audit's own label, in the first graph that has it",
        "The audit added the label there, and later stages must keep it.",
    )
    ANY_PARENTS_TAGS = (
        "has the tags of one of several parents",
        "A fused node can hold the tags of only one.",
    )
    UNTAGGED_SUM = (
        "gradient accumulation without the tags of the op before it",
        "The sum of two gradients does not belong to a single op.",
    )
    EARLIER_PARTNER = (
        "paired with a forward node that only an earlier stage has",
        "A pass may fuse or remove the forward node, and leave its backward.",
    )
    SHARED_BASE = (
        "input described as the base of another",
        "Aliased inputs arrive as one base, which may be any of them.",
    )
    HIGHER_ORDER_NAME = (
        "`original_aten` names the higher-order op around the node",
        "`flex_attention` is one kernel with its subgraphs, and gives their nodes its name.",
    )
    UNPACKED_OP = (
        "`original_aten` of a getitem names the call that it unpacks",
        "The tracer creates a call and its getitems together.",
    )
    COMMONER_KEY = (
        "judged by `torch_fn`, in a graph where fewer nodes have a `source_fn_stack`",
        (
            "For a graph that is loaded or that a flow yields, only the keys tell which tracer "
            "made it."
        ),
    )
    PASS_FRAME = (
        "has a frame of a pass beside the model's",
        "Some toolchains add their own line to a stack trace. The model's lines are all there.",
    )
    TEMPLATE_SOURCE = (
        "`from_node` names a node that is tied to no call",
        "A pattern's template does not come from a call of the model.",
        "`from_node` names a node that matches no eager call",
    )

    # Exemptions.

    ACCUMULATION = (
        "gradient accumulation",
        "The sum of two gradients does not belong to a single op.",
    )
    SIZE_ARITHMETIC = (
        "size arithmetic or assertion",
        "It is not a torch call. If it has no source line, a compiler added it.",
    )
    NO_EAGER_RUN = (
        "present in an exported program, which has no eager run to show it true",
        "All that can be checked is that the field is there.",
    )
    NESTED_CALL = (
        "call of a nested graph, or of export's check of the inputs",
        "The ops are in the graph of the submodule or delegate.",
    )
    ALLOCATION = (
        "ExecuTorch's allocation of a result, which is no instruction",
        "It runs nothing.",
    )
    AUTOGRAD_ENGINE = (
        "work of autograd's engine, or the backward of an op that was not compiled",
        "Compiled autograd did not make it from a node of an earlier graph.",
    )
    MODE_SWITCH = (
        "mode switch that Dynamo added",
        "It takes and gives no tensor, like `_set_grad_enabled`, and Dynamo gives it no line.",
    )
    FORWARD_SUBGRAPH = (
        "forward subgraph, which the partitioner never sees",
        "Only the partitioner reads the tag.",
    )
    NO_FORWARD_NODE = (
        "backward of an op that left no forward node",
        "There is nothing to pair it with.",
    )
    CHECKPOINTED_ALIAS = (
        "alias in a checkpointed region, which has nothing to recompute",
        "It computes nothing, and torch 2.11 gives it no policy.",
    )
    COPIED_VAL = (
        "new node that shares the `val` of the node that it was made from",
        "Passes copy `meta` whole. At worst, that prevents an optimization.",
    )
    RENUMBERED_CALLS = (
        "calls of a module numbered in eager's order, from another start",
        "Only their order matters to `unflatten`.",
    )
    UNOWNED_MODULE = (
        "path of a module that the model does not own",
        "Such a module has no path in the model.",
    )
    OUTER_MODULES = (
        "modules outside the one that Dynamo compiled after a graph break",
        "Dynamo sees only the frame that it compiles. A later stage may not lose more.",
    )
    PLACEHOLDER_STACK = (
        "torch's placeholder for an empty module stack, on a node without a line",
        "Export's verifier asks for some stack on the assertions that export adds.",
    )
    MADE_BY_AUTOGRAD = (
        "made by autograd, not from an earlier node",
        "A backward node has no earlier node for `from_node` to name.",
    )
    GETITEM = (
        "getitem that unpacks a result, and names itself",
        "Eager has no call for it.",
    )
    CALLER_OR_CALLEE = (
        "names a caller or callee of its function, in torch's own Python code",
        "Tracers stop at different depths, as at `reciprocal` and `mul` for `1 / x`.",
    )
    COLLECTIVE_END = (
        "wait or copy that finishes a collective, and names itself",
        "Dynamo runs a collective as its functional form, a wait and perhaps a copy.",
    )
    NO_USER_CODE = (
        "run by torch's own modules, outside any user code",
        "A bare `nn.Sequential` runs no line of user code.",
    )
    OUTER_FRAMES = (
        "frames outside the one that Dynamo compiled after a graph break",
        "Dynamo sees only the frame that it compiles. A later stage may not lose more.",
    )
    GUARDED_SIZE = (
        "size that one of torch's compilers has specialized, with a guard",
        "The guard keeps other sizes away from the graph.",
    )
    NARROWED_SIZE = (
        "size that a flow narrows on purpose",
        "Its `Stage` says `narrows_sizes=True`.",
    )
    CONTAINER_VAL = (
        "packing or unpacking of a submodule's arguments, with no tensor in its `val`",
        "Such a `val` has nothing to check.",
    )
    LAYOUT_OF_INPUTS = (
        "layout that follows from inputs with another layout than declared",
        "Only the first wrong layout is reported. Kernels choose the layout of a graph's results.",
    )


def describe_leniency(label: str) -> str:
    """Put a stored label into words. A plugin or an older release may have labels of its own."""
    return next((f"{known.text}. {known.reason}" for known in Leniency if known == label), label)
