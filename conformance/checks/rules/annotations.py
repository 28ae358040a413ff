"""`meta["custom"]` is exactly the dict that was active when the op ran."""

from conformance.checks.exemptions import without_truth
from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject
from conformance.plain import Annotation, annotation_json


def _judge(subject: Subject) -> Outcome | None:
    if subject.node.kind != "call":
        return None
    if subject.truth is None:
        return without_truth(subject)
    expected, actual = subject.truth.annotation, subject.node.annotation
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
