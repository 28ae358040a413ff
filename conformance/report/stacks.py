"""A faulty stack trace beside eager's, as one list of frames with the difference marked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal

from conformance.data.results import Finding
from conformance.data.trace import Frame

Sign = Literal["-", "+", " "]
LEGEND = "outermost first; - is missing from the node's stack, + should not be in it"

_NUMBERED = re.compile(r"(.*) \(line (\d+)\)")


def merge_stacks(finding: Finding, sources: Mapping[str, str]) -> list[tuple[Sign, Frame]]:
    """Merge the two stacks of a finding about `stack_trace`. Any other finding has none."""
    if finding.check == "stack_trace" and finding.stack:
        merged = list(_merge(finding.stack, finding.claimed_stack))
    elif (finding.field or finding.check) == "stack_trace" and _holds_lists(finding):
        true, claimed = (
            [_parse_frame(str(text), sources) for text in stack]
            for stack in (finding.expected, finding.actual)
        )
        merged = list(_merge(true, claimed))
    else:
        return []
    return merged if any(sign != " " for sign, _ in merged) else []


def _holds_lists(finding: Finding) -> bool:
    return isinstance(finding.expected, list) and isinstance(finding.actual, list)


def _parse_frame(text: str, sources: Mapping[str, str]) -> Frame:
    """Make a frame of its text, which is all that an expectation or an older report has."""
    if not (match := _NUMBERED.fullmatch(text)):
        return Frame("", 0, "", text)
    code, line = match[1], int(match[2])
    lines = {file: "".join(whole.split("\n")[line - 1 : line]) for file, whole in sources.items()}
    return Frame(next((f for f in lines if lines[f].strip() == code), ""), line, "", code)


def _merge(true: Sequence[Frame], claimed: Sequence[Frame]) -> Iterator[tuple[Sign, Frame]]:
    keys = ([(frame.file, frame.line, frame.text) for frame in stack] for stack in (true, claimed))
    matcher = SequenceMatcher(None, next(keys), next(keys), autojunk=False)
    for change, true_start, true_end, start, end in matcher.get_opcodes():
        if change == "equal":
            yield from ((" ", frame) for frame in true[true_start:true_end])
        else:
            yield from (("-", frame) for frame in true[true_start:true_end])
            yield from (("+", frame) for frame in claimed[start:end])
