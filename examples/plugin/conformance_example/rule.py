"""For a device without doubles: no node computes in float64."""

from conformance.extending import CORRECT, UNJUDGED, Fault, Outcome, Rule, Subject


def judge(subject: Subject) -> Outcome | None:
    node = subject.node
    if node.kind != "call":
        return None
    if not node.runs:
        return UNJUDGED
    dtypes = {value.type.dtype for run in node.runs for value in run if value}
    return Fault("wrong", "at most float32", "float64") if "float64" in dtypes else CORRECT


RULE = Rule(judge)
