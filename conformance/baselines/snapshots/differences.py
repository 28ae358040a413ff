"""The `.diff` file of a cell: how each environment's snapshot differs from the base text.

A section begins with `for ENVIRONMENT, ...`, and a hunk with `@@ row N`. Each line of a hunk begins
with `-` for a removed row, `+` for an added one, a space for context, or `~` for a row in which a
few words changed, written as `[-old-]{+new+}`.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from conformance.baselines.snapshots.formats import format_of, in_format

_SECTION = re.compile(r"for ([\w.-]+(?:, [\w.-]+)*)(?: \(format (\d+)\))?")
_HUNK = re.compile(r"@@ row ([1-9]\d*)(?:, in (.*))?")
_LINE = re.compile(r"[-+~ ].*")
_EDIT = re.compile(r"\[-(.*?)-\]\{\+(.*?)\+\}")  # as `git diff --word-diff` has it
_WORD = re.compile(r"[\w#.]+|.")
_ALIKE = 0.6
_MOST_EDITS = 3  # more are harder to read than the two rows


@dataclass(frozen=True)
class Hunk:
    """One run of changed rows."""

    start: int  # the first row of the base that it covers, from 0
    stage: str  # for the reader
    lines: tuple[str, ...]

    @property
    def old(self) -> list[str]:
        return [row for row in map(_old_row, self.lines) if row is not None]

    @property
    def new(self) -> list[str]:
        return [row for row in map(_new_row, self.lines) if row is not None]

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.start + len(self.old)

    def __str__(self) -> str:
        place = f"@@ row {self.start + 1}" + (f", in {self.stage}" if self.stage else "")
        return "\n".join([place, *self.lines])


@dataclass(frozen=True)
class Difference:
    """The hunks that turn the base text into one environment's text."""

    hunks: tuple[Hunk, ...] = ()
    format: int | None = None  # the text's, if it is older than the base

    @classmethod
    def between(cls, base: str, text: str) -> "Difference":
        older = in_format(base, format_of(text))
        hunks = tuple(_hunks(_rows(older), _rows(text)))
        return cls(hunks, None if older == base else format_of(text))

    def applied_to(self, base: str) -> str | None:
        """Return the changed text, or None if the base no longer has the rows of the hunks."""
        rows = _rows(in_format(base, self.format) if self.format else base)
        for hunk in reversed(self.hunks):
            place = slice(*hunk.span)
            if rows[place] != hunk.old:
                return None
            rows[place] = hunk.new
        return "".join(f"{row}\n" for row in rows) or None


def diff_texts(recorded: str, new: str) -> Iterator[str]:
    """Yield the lines of a unified diff, for a person to read."""
    old_rows, new_rows = recorded.splitlines(), new.splitlines()
    return difflib.unified_diff(old_rows, new_rows, "snapshot", "this run", n=2, lineterm="")


def _rows(text: str) -> list[str]:
    return text.split("\n")[:-1]


def _hunks(old: list[str], new: list[str]) -> Iterator[Hunk]:
    for tag, i, j, k, m in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        # Rows that are only added need the row above them, to show that they still fit there.
        start = max(i - 1, 0) if tag == "insert" else i
        stages = (row.strip("= ") for row in reversed(old[: start + 1]) if row.startswith("== "))
        lines = (*(f" {row}" for row in old[start:i]), *_changed_lines(old[i:j], new[k:m]))
        yield Hunk(start, next(stages, ""), lines)


def differences_text(differences: Mapping[str, Difference]) -> str:
    """Write a `.diff` file, with each hunk once, under all the environments that share it."""
    sharing = defaultdict(list)
    for key, difference in sorted(differences.items()):
        for hunk in difference.hunks or [None]:
            sharing[difference.format, hunk].append(key)
    sections: dict[str, list[str]] = defaultdict(list)
    for (older, hunk), keys in sharing.items():
        title = f"for {', '.join(keys)}" + (f" (format {older})" if older else "")
        sections[title] += [f"{hunk}\n"] if hunk else []
    return "\n".join(f"{title}\n{''.join(hunks)}" for title, hunks in sections.items())


def parse_differences(text: str) -> dict[str, Difference]:
    """Read a `.diff` file, by environment. Raise ValueError for a line that does not belong."""
    differences: dict[str, Difference] = {}
    for section in filter(str.strip, re.split(r"\n(?=for )", text)):
        title, *hunks = re.split(r"\n(?=@@ )", section.strip("\n"))
        keys, older = _groups(_SECTION, title)
        for key in keys.split(", "):
            known = differences.get(key, Difference()).hunks
            merged = tuple(sorted([*known, *map(_parse_hunk, hunks)], key=lambda hunk: hunk.span))
            differences[key] = Difference(merged, int(older) if older else None)
    return differences


def _parse_hunk(text: str) -> Hunk:
    place, *rest = text.split("\n")
    row, stage = _groups(_HUNK, place)
    lines = tuple(line or " " for line in rest)  # editors strip the space of an empty row
    for line in lines:
        _groups(_LINE, line)
    return Hunk(int(row) - 1, stage, lines)


def _groups(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    """Return the pattern's groups, or raise ValueError unless the text is one such line."""
    first, _, more = text.partition("\n")
    match = pattern.fullmatch(first)
    if not match or more:
        raise ValueError(f"{(more if match else first)[:60]!r} is no part of a difference")
    return match.groups("")


def _old_row(line: str) -> str | None:
    """Return the row that a hunk's line stands for in the base, or None if it is added."""
    return {"+": None, "~": _EDIT.sub(r"\1", line[1:])}.get(line[0], line[1:])


def _new_row(line: str) -> str | None:
    """Return the row that a hunk's line stands for in the new text, or None if it is removed."""
    return {"-": None, "~": _EDIT.sub(r"\2", line[1:])}.get(line[0], line[1:])


def _changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield the lines of a hunk that replaces the rows `old` by `new`.

    From either end inwards, rows that changed in only a few words take one `~` line each.
    """
    head = list(_edited_lines(old, new))
    old, new = old[len(head) :], new[len(head) :]
    tail = list(_edited_lines(old[::-1], new[::-1]))
    yield from head
    yield from (f"-{row}" for row in old[: len(old) - len(tail)])
    yield from (f"+{row}" for row in new[: len(new) - len(tail)])
    yield from reversed(tail)


def _edited_lines(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield a `~` line for each pair of rows, up to the first that cannot be written as one."""
    for was, now in zip(old, new, strict=False):
        line = _edited(was, now)
        # A row's own text may look like an edit.
        if line is None or (_old_row(line), _new_row(line)) != (was, now):
            return
        yield line


def _edited(was: str, now: str) -> str | None:
    """Write the change of one row as a `~` line, or return None if too much changed."""
    old, new = _WORD.findall(was), _WORD.findall(now)
    matcher = difflib.SequenceMatcher(None, old, new)
    if matcher.ratio() < _ALIKE:
        return None
    line = "~"
    for tag, i, j, k, m in matcher.get_opcodes():
        removed, added = "".join(old[i:j]), "".join(new[k:m])
        line += removed if tag == "equal" else f"[-{removed}-]{{+{added}+}}"
    return line if len(_EDIT.findall(line)) <= _MOST_EDITS else None
