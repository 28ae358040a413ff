"""The phase tag is true, and `seq_nr` leads from a backward node to its own forward op."""

from conformance.checks.exemptions import against_truth
from conformance.checks.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject
from conformance.checks.tying.origins import Origins
from conformance.data.trace import Step

_UNPARTITIONED = Exempt("forward subgraph, which the partitioner never sees")
_NO_PARTNER = Exempt("backward of an op that left no forward node")


def _judge(subject: Subject) -> Outcome | None:
    return _judge_call(subject) if subject.has_backward else None


@against_truth
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    phase = "forward" if truth.phase == "forward" else "backward"
    if node.tag is None and subject.graph.within and phase == "forward":
        return _UNPARTITIONED
    if node.tag is None:
        return Fault("missing", f"tagged {phase}", None, ("tag",))
    if node.tag != phase:
        return Fault("wrong", f"tagged {phase}", f"tagged {node.tag}", ("tag",))
    if node.accumulates != (truth.phase == "accumulation"):
        return Fault("wrong", truth.phase, "accumulation" if node.accumulates else phase)
    if node.seq_nr is None:
        return Fault("missing", "a seq_nr", None, ("seq_nr",))
    return _judge_partner(subject, truth) if truth.phase == "backward" else CORRECT


def _judge_partner(subject: Subject, truth: Step) -> Outcome:
    tied = subject.tied
    partners = [
        each
        for stage in (tied, *(each for each in tied.ancestors if each.pairs_backward))
        for each in stage.forward_by_seq_nr.get(subject.node.seq_nr, ())
    ]
    if any(_is_forward_of(truth, origins) for _, origins in partners):
        return CORRECT
    # An op without a gradient repeats the number of the op before it, which may be gone by now.
    rivals = [
        node
        for node, origins in partners
        if any(_has_own_number(subject, step, truth) for step in origins.steps)
    ]
    expected = f"paired with {truth.function or 'an op of this line'}"
    if rivals:
        return Fault("wrong", expected, f"paired with {rivals[0].op}", ("seq_nr",))
    if subject.graph.role != "joint":
        return UNJUDGED
    if truth.call >= 0 and _is_gone(subject, truth):
        return _NO_PARTNER
    return Fault("wrong", expected, "paired with no forward op", ("seq_nr",))


def _has_own_number(subject: Subject, step: Step, truth: Step) -> bool:
    """The next call with a gradient may begin with ops that have none, as attention's mask does."""
    differentiated = subject.tied.eager.differentiated
    if step.call not in differentiated:
        return False
    is_next = step.call > truth.call and differentiated.isdisjoint(range(truth.call + 1, step.call))
    return not (is_next and _is_gone(subject, truth))


def _is_gone(subject: Subject, truth: Step) -> bool:
    forward = (origins for nodes in subject.tied.forward_by_seq_nr.values() for _, origins in nodes)
    return not any(_is_forward_of(truth, each) for each in forward)


def _is_forward_of(truth: Step, origins: Origins) -> bool:
    calls = {truth.call, *truth.aliases}
    forward = (step for step in origins.steps if step.phase == "forward")
    return any(step.call in calls or step.custom_function == truth.call for step in forward)


RULE = Rule(_judge, picks_origin=True)
