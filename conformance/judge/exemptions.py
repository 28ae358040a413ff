"""The conditions under which a rule's outcome is not held against a node.

A field's file lists its own, and those that several share are here. `Leniency` has the reasons.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from conformance.data.ops import short_name
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import Exempt, Judge, Outcome, Subject

FAULTS = ("missing", "wrong", "leaked")
ABSENT = ("missing", "unjudged")

_SIZE_OPS = frozenset(
    {
        *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "size"),
        *("sym_max", "sym_min", "sym_sum", "sym_not", "sym_ite", "sym_float", "sym_int"),
        *("sym_constrain_range_for_size", "_check_is_size"),
        *("_assert_scalar", "_assert_tensor_metadata"),
    }
)


@dataclass(frozen=True)
class Exemption:
    """A condition under which some outcomes of a rule are not held against a node."""

    leniency: Leniency
    kinds: tuple[str, ...]  # of the outcomes that it replaces: `correct`, `unjudged` or a fault's
    condition: Callable[[Subject], object]
    trait: str | None = None  # that the fault must have


def apply_exemptions(judge: Judge, exemptions: Sequence[Exemption]) -> Judge:
    """Return a judge that replaces an outcome by the first exemption that fits it."""
    kinds = {kind for exemption in exemptions for kind in exemption.kinds}

    def judge_and_exempt(subject: Subject) -> Outcome | None:
        outcome = judge(subject)
        if outcome is None or outcome.kind not in kinds:
            return outcome
        traits = (None, *getattr(outcome, "traits", ()))
        for exemption in exemptions:
            if (
                outcome.kind in exemption.kinds
                and exemption.trait in traits
                and exemption.condition(subject)
            ):
                return Exempt(exemption.leniency.value)
        return outcome

    return judge_and_exempt


def is_accumulation(subject: Subject) -> bool:
    return subject.truth is not None and subject.truth.phase == "accumulation"


def is_nested_call(subject: Subject) -> bool:
    return (subject.graph.name, subject.node.name) in subject.tied.nested_calls


def is_size_arithmetic(subject: Subject) -> bool:
    """Whether the node computes or asserts something about sizes, and gives no tensor."""
    node = subject.node
    if any(node.val or ()) or any(value for run in node.runs for value in run):
        return False
    return node.op.startswith(("operator.", "math.")) or short_name(node.op) in _SIZE_OPS


def _touches_no_tensor(subject: Subject) -> bool:
    node, tied = subject.node, subject.tied
    inputs = [tied.by_key[subject.graph.name, name] for name in node.inputs]
    parents = tied.parents(subject.graph, node) if node.parents else []
    is_op = node.op.startswith(("aten.", "prims.")) or "gives_tensor" in node.meta
    if is_op or any(parent.frames for parent in parents):
        return False
    return not any(
        any(member.val or ()) or any(map(any, member.runs)) for member in (node, *inputs)
    )


ACCUMULATION = Exemption(Leniency.ACCUMULATION, (*FAULTS, "unjudged", "correct"), is_accumulation)
SIZE_ARITHMETIC = Exemption(Leniency.SIZE_ARITHMETIC, ("missing",), is_size_arithmetic)
NO_EAGER_RUN = Exemption(
    Leniency.NO_EAGER_RUN, ("correct",), lambda subject: subject.tied.stage.is_truth
)

ADDED_BY_COMPILER = (
    Exemption(
        Leniency.ALLOCATION,
        ABSENT,
        lambda subject: not subject.node.frames and subject.node.op == "alloc",
    ),
    Exemption(
        Leniency.AUTOGRAD_ENGINE,
        ABSENT,
        lambda subject: not subject.node.frames and subject.origins.how == "engine",
    ),
    Exemption(
        Leniency.SIZE_ARITHMETIC,
        ABSENT,
        lambda subject: not subject.node.frames and is_size_arithmetic(subject),
    ),
    Exemption(
        Leniency.MODE_SWITCH,
        ABSENT,
        lambda subject: not subject.node.frames and _touches_no_tensor(subject),
    ),
)

# The nodes that stand for no call in the user's code. They may lack a field, but not misstate it.
COMPILER_MADE = (Exemption(Leniency.NESTED_CALL, ABSENT, is_nested_call), *ADDED_BY_COMPILER)
