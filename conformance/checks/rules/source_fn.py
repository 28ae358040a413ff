"""The source function, or its `fwd_` form in backward, is the function or module that ran."""

from conformance.checks.exemptions import (
    ACCUMULATION,
    against_truth,
    size_arithmetic,
)
from conformance.checks.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject
from conformance.data.ops import family, short_name
from conformance.data.trace import Step

_PROPERTIES = {"numpy_T": "T", "matrix_H": "H"}  # by the names of their ATen ops
_SAME_CHAIN = Exempt("names a caller or callee of its function, in torch's own Python code")
_UNPACKS = Exempt("getitem that unpacks a result, and names itself")
_FINISHES = Exempt("wait or copy that finishes a collective, and names itself")


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if truth.phase == "accumulation":
        return ACCUMULATION
    backward = truth.phase == "backward" and subject.tied.pairs_backward
    claimed = node.fwd_source_fn if backward else node.source_fn
    expected = short_name(truth.function)
    if claimed is None:
        return size_arithmetic(node) or Fault("missing", expected or "a function", None)
    module = truth.modules[-1].type if truth.modules else subject.tied.eager.witness.model_type
    if claimed == module or _same_function(claimed, expected):
        return CORRECT
    if not expected or truth.is_custom_backward:
        return UNJUDGED  # a line runs many functions, and so does a custom Function's forward
    if exempt := size_arithmetic(node):
        return exempt
    if node.unpacks and claimed == "getitem":
        return _UNPACKS
    if short_name(claimed) in map(short_name, truth.chain):
        return _SAME_CHAIN
    if _finishes_a_collective(subject, claimed, truth):
        return _FINISHES
    return Fault("wrong", expected, claimed)


def _finishes_a_collective(subject: Subject, claimed: str, truth: Step) -> bool:
    """Dynamo runs a collective as its functional form, a wait and, if it is in place, a copy."""
    kind = family(subject.node.op)
    if kind not in ("wait_tensor", "copy") or family(claimed) != kind:
        return False
    return truth.call in subject.tied.eager.collective_calls


def _same_function(claimed: str, expected: str) -> bool:
    if claimed in ("getattr", "__get__"):  # Dynamo's and export's names for a property
        return expected in ("T", "mT", "H", "mH", "real", "imag", "data")
    called = expected.removesuffix("_with_indices")  # where a pooling's `return_indices` leads
    return _PROPERTIES.get(claimed, short_name(claimed)) in (expected, called)


RULE = Rule(_judge, picks_origin=True)
