"""Counting the faults that a snapshot's text marks, to tell a change for the worse from a fix."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from conformance.baselines.snapshots.formats import comparable

_TITLE = re.compile(r"^== (.+) ==\n", re.MULTILINE)
_OP = re.compile(r"\S+ = ([^(]+)\(")
_MARK = "  !! rejected by "
_SAME, _BUT = "the same as ", "!! but "


class RejectedRow(NamedTuple):
    """One check that rejects one sort of row."""

    stage: str
    op: str  # empty for a row that is no call
    check: str


@dataclass(frozen=True)
class _Counts:
    rows: Counter[tuple[str, str]]  # by stage and op
    faults: Counter[RejectedRow]

    def right(self, fault: RejectedRow) -> int:
        return self.rows[fault.stage, fault.op] - self.faults[fault]

    def in_stage(self, fault: RejectedRow) -> int:
        """Count the rows of any op in the fault's stage that its check rejects."""
        same = (each for each in self.faults if each._replace(op=fault.op) == fault)
        return sum(self.faults[each] for each in same)


def added_faults(old: str, new: str) -> list[RejectedRow]:
    """Return the faults that `new` has more of than `old`, in the order of their rows.

    A faulty node that only became another op is no new fault.
    """
    before, after = map(_counts, comparable(old, new))
    return [
        each
        for each in after.faults - before.faults
        if after.in_stage(each) > before.in_stage(each) or after.right(each) < before.right(each)
    ]


def _counts(text: str) -> _Counts:
    counts = _Counts(Counter(), Counter())
    for stage, rows in _stages(text).items():
        for row in rows:
            call, checks = _OP.match(row), row.partition(_MARK)[2]
            op = call[1] if call else ""
            counts.rows[stage, op] += 1
            rejecting = ["capture"] if row.startswith("raises ") else checks.split(", ")
            counts.faults.update(RejectedRow(stage, op, each) for each in rejecting if each)
    return counts


def _stages(text: str) -> dict[str, list[str]]:
    """Return each stage's rows, also of one that only refers to an earlier stage."""
    _, *parts = _TITLE.split(text)
    stages: dict[str, list[str]] = {}
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        first, *others = rows = [each.strip() for each in body.split("\n")]
        if first.startswith(_SAME):
            rows = list(_marked_otherwise(stages.get(first.removeprefix(_SAME), []), others))
        stages[name] = rows
    return stages


def _marked_otherwise(rows: list[str], exceptions: list[str]) -> Iterator[str]:
    changed = (each.removeprefix(_BUT) for each in exceptions)
    by_text = {each.partition(_MARK)[0]: each for each in changed}
    return (by_text.pop(row.partition(_MARK)[0], row) for row in rows)
