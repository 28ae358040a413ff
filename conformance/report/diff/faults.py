"""Counting the nodes that each rule rejects, to tell a change for the worse from a fix.

A diff of two reports counts a cell's nodes by true source line. A run has only the cell's snapshot
for its old side, and that holds the lines which nodes claim. So it counts the rows by stage.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from conformance.baselines.snapshots.formats import (
    BUT,
    SAME_AS,
    in_common_format,
    split_mark,
    split_stages,
)
from conformance.data.results import Cell, Finding, Status

Place = TypeVar("Place", bound=Hashable)


class FaultCounts(Generic[Place]):
    """How many nodes each op has in each place, and how many of them each rule rejects."""

    def __init__(self) -> None:
        self.nodes: Counter[tuple[Place, str | None]] = Counter()
        self.faulty: Counter[tuple[Place, str | None, str]] = Counter()

    def add(self, place: Place, op: str | None, rejected_by: Iterable[str]) -> None:
        self.nodes[place, op] += 1
        self.faulty.update((place, op, rule) for rule in rejected_by)

    def count_right(self, place: Place, op: str | None, rule: str) -> int:
        return self.nodes[place, op] - self.faulty[place, op, rule]

    def spoiled_since(self, before: "FaultCounts[Place]") -> list[tuple[Place, str | None, str]]:
        """Return the faults of nodes that were right. One that only became another op is none."""
        added = self.faulty - before.faulty
        return [fault for fault in added if self.count_right(*fault) < before.count_right(*fault)]


def find_spread(cell: Cell, texts: list[str]) -> Iterator[Finding]:
    """Yield a finding for each fault that no recorded text has, and that a known defect hides."""
    if not texts:
        return
    first, *others = (added_faults(text, cell.snapshot or "") for text in texts)
    reported = {name for finding in cell.unexplained for name in (finding.check, finding.field)}
    for stage, op, check in first:
        known = [finding for finding in cell.findings if finding.known and finding.check == check]
        if known and check not in reported and all((stage, op, check) in added for added in others):
            # An inherited fault has no finding of its own, so take the most similar one.
            slug = min(known, key=lambda finding: (finding.op != op, finding.stage != stage)).known
            message = f"`{check}` is at fault in more nodes than recorded, because of {slug}"
            yield Finding("known_defect", "spread", stage, op, expected=slug, message=message)


def find_reduced(cell: Cell, texts: list[str]) -> Iterator[Finding]:
    """Yield a finding for each check that rejects fewer nodes than on the last release."""
    if not texts or cell.status is Status.UNSUPPORTED:
        return
    now = cell.snapshot or ""
    if not added_faults(texts[0], now):  # else they may only have moved, or be out of reach
        for check in sorted({check for _, _, check in added_faults(now, texts[0])}):
            message = "it is at fault in fewer nodes than recorded"
            yield Finding("known_defect", "reduced", field=check, message=message)


def added_faults(old: str, new: str) -> list[tuple[str, str | None, str]]:
    """Return the stage, op and rule of each fault that makes a snapshot worse than the old one.

    That is one in a node that was right, or in a stage in which its rule now rejects more rows.
    """
    before, after = map(_count_rows, in_common_format(old, new))
    spoiled, more = after.spoiled_since(before), _by_stage(after) - _by_stage(before)
    return [
        (stage, op, rule)
        for stage, op, rule in after.faulty - before.faulty
        if (stage, op, rule) in spoiled or (stage, rule) in more
    ]


def _by_stage(counts: FaultCounts[str]) -> Counter[tuple[str, str]]:
    return Counter((stage, rule) for stage, _, rule in counts.faulty.elements())


def _count_rows(snapshot: str) -> FaultCounts[str]:
    counts = FaultCounts[str]()
    marked: dict[str, list[tuple[str, list[str]]]] = {}
    for stage, lines in split_stages(snapshot).items():
        rows = [split_mark(line.strip().removeprefix(BUT)) for line in lines]
        if lines and lines[0].startswith(SAME_AS):
            exceptions, same = dict(rows), marked.get(lines[0].removeprefix(SAME_AS), [])
            rows = [(text, exceptions.pop(text, rules)) for text, rules in same]
        marked[stage] = rows
        for text, rules in rows:
            counts.add(stage, _op_of(text), ["capture"] if text.startswith("raises ") else rules)
    return counts


def _op_of(row: str) -> str | None:
    """Return the op of a row such as `sin = aten.sin.default(x)`, or None if it is no call."""
    label, _, call = row.partition(" = ")
    op, bracket, _ = call.partition("(")
    return op if bracket and " " not in label else None
