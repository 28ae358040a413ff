"""The phase tag is true, and `seq_nr` leads from a backward node to its own forward op."""

from conformance.checks.exemptions import compiler_made, without_truth
from conformance.checks.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject
from conformance.checks.tying.eager_index import line_key
from conformance.checks.tying.ties import Origins
from conformance.data.trace import GraphNode, Step

_UNPARTITIONED = Exempt("forward subgraph, which the partitioner never sees")


def _judge(subject: Subject) -> Outcome | None:
    node, truth = subject.node, subject.truth
    if node.kind != "call" or all(graph.role == "forward" for graph in subject.tied.stage.graphs):
        return None
    if truth is None:
        return without_truth(subject)
    phase = "forward" if truth.phase == "forward" else "backward"
    if node.tag is None and subject.graph.within and phase == "forward":
        return _UNPARTITIONED
    if node.tag is None:
        return compiler_made(subject) or Fault("missing", f"tagged {phase}", None, ("tag",))
    if node.tag != phase:
        return Fault("wrong", f"tagged {phase}", f"tagged {node.tag}", ("tag",))
    if node.accumulates != (truth.phase == "accumulation"):
        return Fault("wrong", truth.phase, "accumulation" if node.accumulates else phase)
    if node.seq_nr is None:
        return compiler_made(subject) or Fault("missing", "a seq_nr", None, ("seq_nr",))
    return _judge_partner(subject, truth) if truth.phase == "backward" else CORRECT


def _judge_partner(subject: Subject, truth: Step) -> Outcome:
    tied = subject.tied
    partners = [
        each
        for stage in (tied, *(each for each in tied.ancestors if each.pairs_backward))
        for each in stage.forward_by_seq_nr.get(subject.node.seq_nr, ())
    ]
    if any(_is_forward_of(truth, *each, subject.origins) for each in partners):
        return CORRECT
    # An op without a gradient repeats the number of the op before it, which may be gone by now.
    rivals = [
        node
        for node, origins in partners
        if any(step.call in tied.eager.differentiated for step in origins.steps)
    ]
    partner = truth.function if subject.origins.basis == "tied" else "an op of this line"
    expected = f"paired with {partner}"
    if rivals:
        return Fault("wrong", expected, f"paired with {rivals[0].op}", ("seq_nr",))
    if subject.graph.role == "joint":
        return Fault("wrong", expected, "paired with no forward op", ("seq_nr",))
    return UNJUDGED


def _is_forward_of(truth: Step, node: GraphNode, origins: Origins, ours: Origins) -> bool:
    if "tied" not in (origins.basis, ours.basis) or origins.basis != ours.basis:
        return line_key(node.frame) in map(line_key, truth.frames or [None])
    calls = {truth.call, *truth.aliases}
    # A backward node that lost its tag in an earlier stage passes for a forward one there.
    forward = (step for step in origins.steps if step.phase == "forward")
    return any(step.call in calls or step.custom_function == truth.call for step in forward)


RULE = Rule(_judge, picks_origin=True)
