"""Wrapping the long rows of a snapshot file. Texts are unwrapped before they are compared."""

import re
from collections.abc import Iterator

WIDTH = 120
_CONTINUES = "        ↪"
_BREAK = re.compile(r"\n *↪")
# Where a line may end, best first. The spaces go to the next line, where no editor strips them.
_PLACES = [
    re.compile(each)
    for each in (r"(?<=\S)  (\||!!) ", r"(?<=\S) (<|from) ", r"(?<=[,:]) ", r"(?<=\S) ")
]


def wrap(text: str) -> str:
    return "\n".join(line for row in text.split("\n") for line in _lines(row))


def unwrap(text: str) -> str:
    return _BREAK.sub("", text)


def _lines(row: str) -> Iterator[str]:
    while len(row) > WIDTH:
        end = _end(row)
        yield row[:end]
        row = _CONTINUES + row[end:]
    yield row


def _end(row: str) -> int:
    """Return the best place at which to break a row that is too long."""
    for place in _PLACES:
        found = place.finditer(row, WIDTH // 3, WIDTH + len(" from "))
        if ends := [each.start() for each in found if each.start() <= WIDTH]:
            return ends[-1]
    return WIDTH
