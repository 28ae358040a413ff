"""`meta["custom"]` is exactly the dict that was active when the op ran, with passes' own tags."""

from conformance.checks.exemptions import against_truth
from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject
from conformance.data.plain import Annotation, annotation_json
from conformance.data.trace import GraphNode, Step


def _judge(subject: Subject) -> Outcome | None:
    if subject.node.kind in ("input", "attribute"):
        tagged = any(_tags(subject, each) for each in _parents(subject))
        return _compare(subject, {}, _tags(subject, subject.node)) if tagged else None
    return _judge_call(subject)


@against_truth
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    if truth.phase == "accumulation":
        return _compare(subject, {}, subject.node.annotation, inherits=False)
    return _compare(subject, truth.annotation, subject.node.annotation)


def _compare(
    subject: Subject, true: Annotation, actual: Annotation, inherits: bool = True
) -> Outcome:
    """A pass may add or change its own tags. Those of a parent must be there."""
    own = _tags(subject, subject.node)
    is_pass = subject.tied.stage.culprit is not None
    parents = _parents(subject) if inherits or subject.node.derived != "differentiated" else []
    choices = [true | _tags(subject, parent) | (own if is_pass else {}) for parent in parents] or [
        true | own if is_pass else true
    ]
    if actual in choices:
        return CORRECT
    expected = choices[0]
    traits = ("pass-tag",) if actual.items() - own.items() == true.items() else ()
    kind = annotation_fault(expected, actual)
    return Fault(kind, annotation_json(expected), annotation_json(actual), traits)


def _parents(subject: Subject) -> list[GraphNode]:
    """Only a pass makes tags, so there are none to look for where none has run."""
    tied = subject.tied
    after_a_pass = any(each.stage.culprit for each in tied.ancestors)
    return tied.parents(subject.graph, subject.node) if after_a_pass else []


def _tags(subject: Subject, node: GraphNode) -> Annotation:
    """The keys that no `annotate` of the model uses."""
    used = subject.tied.eager.annotation_keys
    return {key: value for key, value in node.annotation.items() if key not in used}


def annotation_fault(expected: Annotation, actual: Annotation) -> str:
    if actual.items() < expected.items():
        return "missing"
    return "leaked" if actual.items() > expected.items() else "wrong"


RULE = Rule(_judge, picks_origin=True)
