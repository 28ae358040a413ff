"""`stack_trace` is there, and its innermost user frame is the line that ran the op."""

from conformance.checks.exemptions import ACCUMULATION, compiler_made
from conformance.checks.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject
from conformance.checks.tying.eager_index import line_key
from conformance.data.trace import Frame, Step

_NO_USER_CODE = Exempt("run by torch's own modules, outside any user code")


def _judge(subject: Subject) -> Outcome | None:
    node, truth = subject.node, subject.truth
    if node.kind != "call":
        return None
    if truth is None:
        if exempt := compiler_made(subject):
            return exempt
        if node.frame is None:
            return Fault("missing", "a line of the model", None)
        # A subgraph that never ran, such as the other branch of a `cond`, has unseen lines.
        return Fault("wrong", "a line that ran", node.frame.text) if node.runs else UNJUDGED
    if truth.phase == "accumulation":
        return ACCUMULATION
    if truth.frame is None and node.frame is None:
        return _NO_USER_CODE
    # The user's backward of a Function or an op has lines of its own, and the forward call's too.
    applied = subject.tied.eager.steps[truth.call] if subject.origins.basis == "tied" else truth
    if line_key(node.frame) in (line_key(truth.frame), line_key(applied.frame)):
        return CORRECT
    traits = ("only-forward-frames",) if _keeps_only_forward(node.frame, truth) else ()
    expected, actual = _distinct(truth.frame, node.frame)
    return Fault("wrong" if node.frame else "missing", expected, actual, traits)


def _keeps_only_forward(claimed: Frame | None, truth: Step) -> bool:
    """The claim is what is left of the true stack once frames not named `forward` are dropped."""
    kept = [frame for frame in truth.frames if frame.function == "forward"]
    return line_key(claimed) == line_key(kept[-1] if kept else None)


def _distinct(expected: Frame | None, actual: Frame | None) -> tuple[str | None, str | None]:
    if expected and actual and expected.text == actual.text:
        return (
            f"{expected.text} ({expected.file}:{expected.line})",
            f"{actual.text} ({actual.file}:{actual.line})",
        )
    return expected.text if expected else None, actual.text if actual else None


RULE = Rule(_judge, picks_origin=True)
