"""The exemptions that several rules share. docs/rules.md gives the reason for each."""

from conformance.checks.rule import UNJUDGED, Exempt, Outcome, Subject
from conformance.ops import short_name
from conformance.trace import GraphNode

ACCUMULATION = Exempt("gradient accumulation")
_SIZE_ARITHMETIC = Exempt("size arithmetic that the compiler added")
_SUBMODULE_CALL = Exempt("call of an unflattened submodule")

_SIZE_OPS = frozenset(
    {
        *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "size"),
        *("sym_max", "sym_min", "sym_sum", "sym_not", "sym_ite", "sym_float", "sym_int"),
        *("sym_constrain_range_for_size", "_assert_scalar"),
    }
)


def compiler_made(subject: Subject) -> Exempt | None:
    """For a node that stands for no call in the user's code, and claims none."""
    node = subject.node
    if node.frames:
        return None
    if _is_size_arithmetic(node):
        return _SIZE_ARITHMETIC
    producers = (each for name in node.inputs for each, _ in subject.tied.by_name[name])
    if _calls_submodule(node) or (
        node.op == "operator.getitem" and any(map(_calls_submodule, producers))
    ):
        return _SUBMODULE_CALL
    return None


def without_truth(subject: Subject) -> Outcome:
    return compiler_made(subject) or UNJUDGED


def _calls_submodule(node: GraphNode) -> bool:
    return node.op.startswith("module.Interpreter")


def _is_size_arithmetic(node: GraphNode) -> bool:
    if any(node.declared or ()) or any(value for run in node.runs for value in run):
        return False
    return node.op.startswith(("operator.", "math.")) or short_name(node.op) in _SIZE_OPS
