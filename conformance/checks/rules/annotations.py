"""`meta["custom"]` is exactly the dict that was active when the op ran."""

from conformance.checks.exemptions import against_truth
from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject
from conformance.data.plain import Annotation, annotation_json
from conformance.data.trace import Step


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    expected, actual = truth.annotation, node.annotation
    if actual == expected:
        return CORRECT
    return Fault(
        annotation_fault(expected, actual), annotation_json(expected), annotation_json(actual)
    )


def annotation_fault(expected: Annotation, actual: Annotation) -> str:
    if actual.items() < expected.items():
        return "missing"
    return "leaked" if actual.items() > expected.items() else "wrong"


RULE = Rule(_judge, picks_origin=True)
