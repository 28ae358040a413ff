"""The lines of a hunk. Each tells what a row is in the base, and what it becomes."""

import difflib
import re
from collections.abc import Iterator

LINE = re.compile(r"[-+~ ].*")
_EDIT = re.compile(r"\[-(.*?)-\]\{\+(.*?)\+\}")  # as `git diff --word-diff` has it
_WORD = re.compile(r"[\w#.]+|.")
_ALIKE = 0.6
_MOST_EDITS = 3  # more are harder to read than the two rows


def before(line: str) -> str | None:
    return {"+": None, "~": _EDIT.sub(r"\1", line[1:])}.get(line[0], line[1:])


def after(line: str) -> str | None:
    return {"-": None, "~": _EDIT.sub(r"\2", line[1:])}.get(line[0], line[1:])


def changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    """Rows that changed in a few words take one line each, from either end of the run inwards."""
    head = list(_edited_lines(old, new))
    old, new = old[len(head) :], new[len(head) :]
    tail = list(_edited_lines(old[::-1], new[::-1]))
    yield from head
    yield from (f"-{row}" for row in old[: len(old) - len(tail)])
    yield from (f"+{row}" for row in new[: len(new) - len(tail)])
    yield from reversed(tail)


def _edited_lines(old: list[str], new: list[str]) -> Iterator[str]:
    for was, now in zip(old, new, strict=False):
        line = _edited(was, now)
        # A row's own text may look like an edit.
        if line is None or (before(line), after(line)) != (was, now):
            return
        yield line


def _edited(was: str, now: str) -> str | None:
    old, new = _WORD.findall(was), _WORD.findall(now)
    matcher = difflib.SequenceMatcher(None, old, new)
    if matcher.ratio() < _ALIKE:
        return None
    line = "~"
    for tag, i, j, k, m in matcher.get_opcodes():
        removed, added = "".join(old[i:j]), "".join(new[k:m])
        line += removed if tag == "equal" else f"[-{removed}-]{{+{added}+}}"
    return line if len(_EDIT.findall(line)) <= _MOST_EDITS else None
