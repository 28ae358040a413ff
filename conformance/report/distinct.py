"""Telling apart titles that are the same."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from conformance.report.paths import with_short_paths

_LONGEST = 90  # characters that one detail adds


def told_apart(titles: Sequence[str], *details: Sequence[str]) -> list[str]:
    """Add to each title that another shares the first details in which they differ.

    Each of `details` has one text for every title, or is empty. The last resort is a number.
    """
    result = list(titles)
    for texts in filter(None, details):
        for same in _shared(result):
            for index, part in zip(same, _difference([texts[i] for i in same]), strict=True):
                result[index] += f", {part}" if part else ""
    for same in _shared(result):
        for number, index in enumerate(same, start=1):
            result[index] += f" ({number} of {len(same)})"
    return result


def _shared(titles: Sequence[str]) -> list[list[int]]:
    """Return the positions of each title that occurs more than once."""
    positions = defaultdict(list)
    for index, title in enumerate(titles):
        positions[title].append(index)
    return [each for each in positions.values() if len(each) > 1]


def _difference(texts: Sequence[str]) -> list[str]:
    """Return of each text the first line in which they differ, cut down to the part that does."""
    split = (map(str.strip, with_short_paths(each).split("\n")) for each in texts)
    for lines in zip_longest(*split, fillvalue=""):
        if len(set(lines)) > 1:
            columns = enumerate(zip_longest(*lines))
            differs_at = next(index for index, letters in columns if len(set(letters)) > 1)
            return [_cut(each, differs_at) for each in lines]
    return [""] * len(texts)


def _cut(line: str, differs_at: int) -> str:
    start = differs_at - _LONGEST // 3 if differs_at > _LONGEST * 2 // 3 else 0
    end = start + _LONGEST
    return ("…" if start else "") + line[start:end] + ("…" if line[end:] else "")
