"""`from_node` leads back to a node that really is an origin of this one."""

from conformance.checks.exemptions import against_truth, size_arithmetic
from conformance.checks.kernel_maps import judge_kernel_maps
from conformance.checks.rule import CORRECT, Exempt, Fault, Outcome, Rule, Subject
from conformance.checks.tying.eager_index import line_key
from conformance.checks.tying.ties import Origins
from conformance.data.claims import provenance, provenance_text
from conformance.data.ops import short_name
from conformance.data.trace import GraphNode, Step

_BACKWARD = Exempt("made by autograd, not from an earlier node")


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if truth.phase != "forward":
        return _BACKWARD
    expected = f"a node of {short_name(truth.function) or 'this line'}"
    chain = list(provenance(node))
    if not any(source.name for source in chain):
        actual = list(map(provenance_text, chain)) or None
        return size_arithmetic(node) or Fault("missing", expected, actual)
    earlier = (
        (other, origins)
        for source in chain
        for ancestor in subject.tied.ancestors
        for other, origins in ancestor.by_name.get(source.name, ())
        if other.target == source.target
    )
    if any(_is_origin(subject, *each) for each in earlier):
        return CORRECT
    return Fault("wrong", expected, list(map(provenance_text, chain)))


def _is_origin(subject: Subject, earlier: GraphNode, theirs: Origins | None) -> bool:
    ours = subject.origins
    if theirs is not None and ours.basis == theirs.basis == "tied":
        return not _calls(ours).isdisjoint(_calls(theirs))
    # Such as a higher-order op, whose line is further out on the stack of the ops inside it.
    lines = {line_key(frame) for step in ours.steps for frame in step.frames or [None]}
    their_frames = [step.frame for step in theirs.steps] if theirs else []
    return theirs is not None and not lines.isdisjoint(
        map(line_key, [earlier.frame, *their_frames])
    )


def _calls(origins: Origins) -> set[int]:
    """One node, such as DTensor's `redistribute`, can stand for a whole `autograd.Function`."""
    return {s.call if s.custom_function is None else s.custom_function for s in origins.steps}


RULE = Rule(_judge, judge_stage=judge_kernel_maps)
