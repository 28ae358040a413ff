"""The exemptions that several rules share. docs/reference/rules.md gives the reason for each."""

from collections.abc import Callable

from conformance.checks.rule import UNJUDGED, Exempt, Fault, Outcome, Subject
from conformance.data.ops import short_name
from conformance.data.trace import GraphNode, Step

ACCUMULATION = Exempt("gradient accumulation")
_SIZE_ARITHMETIC = Exempt("size arithmetic or assertion")
_PLUMBING = Exempt("call of a nested graph, or of export's check of the inputs")
_MODE_SWITCH = Exempt("mode switch that Dynamo added")

_ENGINE = Exempt("work of autograd's engine, or the backward of an op that was not compiled")
_ALLOCATION = Exempt("ExecuTorch's allocation of a result, which is no instruction")
_UNVERIFIED = Exempt("present in an exported program, which has no eager run to show it true")

_MODE_SWITCHES = frozenset(
    {"_enter_autocast", "_exit_autocast", "_set_grad_enabled", "_vmap_decrement_nesting"}
)
_SIZE_OPS = frozenset(
    {
        *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "size"),
        *("sym_max", "sym_min", "sym_sum", "sym_not", "sym_ite", "sym_float", "sym_int"),
        *(
            "sym_constrain_range_for_size",
            "_check_is_size",
            "_assert_scalar",
            "_assert_tensor_metadata",
        ),
    }
)


def compiler_made(subject: Subject) -> Exempt | None:
    """For a node that stands for no call in the user's code, and claims none."""
    node = subject.node
    if (subject.graph.name, node.name) in subject.tied.plumbing:
        return _PLUMBING
    if node.frames:
        return None
    if node.op == "alloc":
        return _ALLOCATION
    if subject.origins.how == "engine":
        return _ENGINE
    if exempt := size_arithmetic(node):
        return exempt
    if short_name(node.op) in _MODE_SWITCHES:
        return _MODE_SWITCH
    return None


def against_truth(
    judge: Callable[[Subject, Step], Outcome | None],
) -> Callable[[Subject], Outcome | None]:
    """Makes a rule's judge out of one that is only for calls whose truth is known."""

    def judge_any(subject: Subject) -> Outcome | None:
        if subject.node.kind != "call":
            return None
        if subject.truth is None:
            return compiler_made(subject) or UNJUDGED
        outcome = judge(subject, subject.truth)
        return (compiler_made(subject) or outcome) if isinstance(outcome, Fault) else outcome

    return judge_any


def promised(subject: Subject, rule: str) -> Outcome:
    """For a program with no eager run. It can only show that the field is there."""
    return Fault("missing", "the field", None) if rule in subject.node.lacks else _UNVERIFIED


def size_arithmetic(node: GraphNode) -> Exempt | None:
    """For a node that computes or asserts a size. It may have a line, but it is no torch call."""
    if any(node.declared or ()) or any(value for run in node.runs for value in run):
        return None
    is_scalar = node.op.startswith(("operator.", "math.")) or short_name(node.op) in _SIZE_OPS
    return _SIZE_ARITHMETIC if is_scalar else None
