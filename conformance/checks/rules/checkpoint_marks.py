"""`recompute` marks the ops of checkpointed regions, and `autograd_backward` those of backward."""

from conformance.checks.exemptions import against_truth
from conformance.checks.rule import CORRECT, Exempt, Fault, Outcome, Rule, Subject
from conformance.data.ops import family
from conformance.data.trace import Step

_NO_COMPUTATION = Exempt("alias in a checkpointed region, which has nothing to recompute")


def _judge(subject: Subject) -> Outcome | None:
    """Only the partitioner reads these marks, and it rewrites them as it goes."""
    return _judge_call(subject) if subject.graph.role == "joint" else None


@against_truth
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node, backward = subject.node, truth.phase != "forward"
    if "autograd_backward" in subject.tied.stage.supplies and node.marked_backward != backward:
        kind = "missing" if backward else "leaked"
        return Fault(kind, _mark(backward), _mark(node.marked_backward), ("autograd_backward",))
    region = None if backward else truth.checkpoint
    recomputed = (node.recompute or "").endswith("RECOMPUTE")
    if region and node.recompute is None:
        is_alias = family(node.op) == "alias"
        return _NO_COMPUTATION if is_alias else Fault("missing", "a policy", None, ("recompute",))
    if region == "whole" and not recomputed:
        return Fault("wrong", "a policy that recomputes", node.recompute, ("recompute",))
    if not region and recomputed:
        return Fault("leaked", "no policy that recomputes", node.recompute, ("recompute",))
    return CORRECT


def _mark(backward: bool) -> str:
    return "marked autograd_backward" if backward else "not marked autograd_backward"


RULE = Rule(_judge, picks_origin=True)
