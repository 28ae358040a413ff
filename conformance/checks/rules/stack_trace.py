"""`stack_trace` is there, and its user frames are the lines that were running, outermost first."""

from collections.abc import Sequence
from itertools import dropwhile

from conformance.checks.exemptions import ACCUMULATION, against_truth, promised
from conformance.checks.rule import CORRECT, Exempt, Fault, Outcome, Rule, Subject
from conformance.checks.tying.eager_index import line_key
from conformance.data.trace import Frame, Step

_NO_USER_CODE = Exempt("run by torch's own modules, outside any user code")
_OUTER_FRAMES = Exempt("frames outside the one that Dynamo compiled after a graph break")


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    claimed, true = _lines(node.frames), _lines(truth.frames)
    if subject.tied.stage.is_truth:
        return promised(subject, "stack_trace")
    if not claimed and not true:
        return _NO_USER_CODE
    if claimed == true:
        return CORRECT
    if not claimed and truth.phase == "accumulation":
        return ACCUMULATION
    inner = _inside(subject, claimed)
    if inner == _inside(subject, true):
        parents = subject.tied.parents(subject.graph, node)
        if not parents or any(len(each.frames) <= len(claimed) for each in parents):
            return _OUTER_FRAMES
    kept = _lines([frame for frame in truth.frames if frame.function == "forward"])
    traits = ("only-forward-frames",) if claimed == kept else ()
    if claimed[-1:] == true[-1:]:
        kind = "missing" if set(claimed) < set(true) else "wrong"
        return Fault(kind, _stack(truth.frames), _stack(node.frames), (*traits, "outer-frames"))
    expected, actual = _distinct(truth.frame, node.frame)
    return Fault("wrong" if inner else "missing", expected, actual, traits)


def _inside(subject: Subject, lines: list[object]) -> list[object]:
    """Without the lines that had called the compiled frame, which Dynamo never sees."""
    callers = _lines(subject.graph.callers or subject.tied.callers)
    return list(dropwhile(callers.__contains__, lines))


def _lines(frames: Sequence[Frame]) -> list[object]:
    return list(map(line_key, frames))


def _stack(frames: Sequence[Frame]) -> list[str]:
    return [f"{frame.text} (line {frame.line})" for frame in frames]


def _distinct(expected: Frame | None, actual: Frame | None) -> tuple[str | None, str | None]:
    if expected and actual and expected.text == actual.text:
        return (
            f"{expected.text} ({expected.file}:{expected.line})",
            f"{actual.text} ({actual.file}:{actual.line})",
        )
    return expected.text if expected else None, actual.text if actual else None


RULE = Rule(_judge, picks_origin=True)
