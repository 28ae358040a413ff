"""`meta["custom"]` is exactly the dict that was active when the op ran, with passes' own tags."""

from conformance.checks.exemptions import against_truth
from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject
from conformance.data.claims import MODULE_LABEL
from conformance.data.plain import Annotation, annotation_json
from conformance.data.trace import GraphNode, Step


def _judge(subject: Subject) -> Outcome | None:
    if subject.node.kind in ("input", "attribute"):
        parents = [each for each in _parents(subject) if each.kind != "call"]
        if not any(_tags(subject, each) for each in parents):
            return None
        return _compare(subject, {}, _tags(subject, subject.node), parents)
    return _judge_call(subject)


@against_truth
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    # The sum of two gradients is no op's, and so takes nothing from the op that it came after.
    is_new_sum = truth.phase == "accumulation" and any(p.phase == truth.phase for p in node.parents)
    parents = [] if is_new_sum else _parents(subject)
    return _compare(subject, truth.annotation, node.annotation, parents)


def _compare(
    subject: Subject, true: Annotation, actual: Annotation, parents: list[GraphNode]
) -> Outcome:
    """A pass may add or change its own tags. Those of a parent must be there."""
    own, stage = _tags(subject, subject.node), subject.tied.stage
    added = {key: value for key, value in own.items() if stage.culprit and key != MODULE_LABEL}
    if MODULE_LABEL in own and not parents and not subject.node.parents:
        added[MODULE_LABEL] = own[MODULE_LABEL]  # where an audit's label begins, it is the truth
    choices = [true | _tags(subject, each) | added for each in parents] or [true | added]
    if actual in choices:
        return CORRECT
    traits = ("pass-tag",) * (actual.items() - own.items() == true.items())
    traits += ("callers-region",) * _set_by_a_caller(subject, dict(true.items() - actual.items()))
    kind = annotation_fault(choices[0], actual)
    return Fault(kind, annotation_json(choices[0]), annotation_json(actual), traits)


def _set_by_a_caller(subject: Subject, lost: Annotation) -> bool:
    """Whether all that is lost was active outside the frame at which the node's graph begins."""
    outside = subject.truth.frames[: -len(subject.node.frames)] if subject.truth else ()
    lines = subject.tied.eager.lines_by_stack.get(outside, ())
    return bool(lost) and any(lost.items() <= line.annotation.items() for line in lines)


def _parents(subject: Subject) -> list[GraphNode]:
    tied = subject.tied
    has_tags = any(each.has_tags for each in tied.ancestors)
    return tied.parents(subject.graph, subject.node) if has_tags else []


def _tags(subject: Subject, node: GraphNode) -> Annotation:
    """The keys that no `annotate` of the model uses."""
    used = subject.tied.eager.annotation_keys
    return {key: value for key, value in node.annotation.items() if key not in used}


def annotation_fault(expected: Annotation, actual: Annotation) -> str:
    if actual.items() < expected.items():
        return "missing"
    return "leaked" if actual.items() > expected.items() else "wrong"


RULE = Rule(_judge, picks_origin=True)
