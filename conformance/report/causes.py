"""Findings grouped by cause, for every view."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from conformance.data.pipelines import PASS_PREFIX
from conformance.data.results import HARMS, RESULT_CHECKS, Cell, Finding, Rating, Report, Status

Where = TypeVar("Where")


def quote_error(finding: Finding) -> str:
    """Return the start of the error that a `raised` finding holds, and "" for other kinds."""
    return str(finding.actual).partition("\n")[0][:120] if finding.kind == "raised" else ""


def _identify_culprit(finding: Finding) -> Hashable:
    """Identify the code at fault. Passes may share a function, so the pass counts too."""
    own_pass = finding.stage if (finding.stage or "").startswith(PASS_PREFIX) else None
    culprit = finding.culprit.name if finding.culprit else None
    return culprit, own_pass, finding.inductor_pass, finding.pattern


def _identify_symptom(_where: object, finding: Finding) -> Hashable:
    """Identify what broke. Expectations and errors are told apart, and tensors are not."""
    about = None if finding.check in RESULT_CHECKS else finding.message
    return finding.check, finding.field, about, finding.kind == "raised" and str(finding.actual)


def group_across_cells(
    found: Iterable[tuple[Where, Finding]],
    symptom: Callable[[Where, Finding], Hashable] = _identify_symptom,
) -> list[list[tuple[Where, Finding]]]:
    """Group findings, each with its place, by known defect, else by culprit, else by symptom.

    The order is kept. An expectation may itself be wrong, so it joins a culprit's group only where
    a rule blames that culprit too.
    """
    found = list(found)
    proven = {
        (_identify_culprit(finding), finding.check)
        for _, finding in found
        if finding.culprit and not finding.defect and finding.kind != "raised"
    }
    groups = defaultdict(list)
    for where, finding in found:
        cause = _identify_culprit(finding)
        if (cause, finding.field or finding.check) not in proven:
            cause = (
                cause,
                finding.stage,
                finding.kind,
                quote_error(finding),
                symptom(where, finding),
            )
        groups[finding.defect or (cause, finding.cause)].append((where, finding))
    return list(groups.values())


def group_by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group the findings of one cell by cause."""
    groups = group_across_cells((None, finding) for finding in findings)
    return [[finding for _, finding in group] for group in groups]


@dataclass(frozen=True)
class Cause:
    """The findings that have one cause. The first, in the first cell, serves as the example."""

    findings: list[Finding]
    by_cell: list[tuple[Cell, list[Finding]]]

    @property
    def known(self) -> str | None:
        return self.findings[0].known

    @property
    def defect(self) -> str | None:
        return self.findings[0].defect

    @property
    def slug(self) -> str | None:
        """The known defect that explains it, whether or not that is an excuse."""
        return self.known or self.findings[0].cause

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell, _ in self.by_cell]


def find_causes(report: Report) -> list[Cause]:
    """Group a report's findings by cause, the most urgent first.

    Those that fail come before those that are excused. Within those: wrong numbers, then new ones,
    then known defects by harm and root, then those with a culprit, then the largest.
    """
    found = ((i, finding) for i, cell in enumerate(report.cells) for finding in cell.findings)
    causes = sorted((_make_cause(group, report) for group in group_across_cells(found)), key=_rank)
    tiers = groupby(causes, key=_rank_urgency)
    return [cause for _, tier in tiers for cause in _order_by_harm(tier, report.ratings)]


def _order_by_harm(causes: Iterable[Cause], ratings: Mapping[str, Rating]) -> list[Cause]:
    """Put the causes of one root together, and the most harmful first. Unrated ones lead."""

    def rank_harm(cause: Cause) -> int:
        rating = ratings.get(cause.slug or "")
        return HARMS.index(rating.harm) if rating and rating.harm else -1

    roots: dict[object, list[Cause]] = defaultdict(list)
    for index, cause in enumerate(sorted(causes, key=rank_harm)):
        rating = ratings.get(cause.slug or "")
        roots[rating.root if rating else index].append(cause)
    return [cause for of_root in roots.values() for cause in of_root]


def _make_cause(group: list[tuple[int, Finding]], report: Report) -> Cause:
    by_index = defaultdict(list)
    for index, finding in group:
        by_index[index].append(finding)
    by_cell = [(report.cells[index], findings) for index, findings in by_index.items()]
    return Cause([finding for _, finding in group], by_cell)


def _rank_urgency(cause: Cause) -> tuple[bool, ...]:
    numbers_are_right = all(finding.size is None for finding in cause.findings)
    is_snapshot = cause.findings[0].check == "snapshot"  # its change mostly follows from another
    return bool(cause.known), numbers_are_right, bool(cause.defect), is_snapshot


def _rank(cause: Cause) -> tuple[int, ...]:
    return *_rank_urgency(cause), not cause.findings[0].culprit, -len(cause.findings)


def group_broken_cells(report: Report) -> list[list[Cell]]:
    """Group the bad cells that no finding accounts for, by their reason."""
    groups = defaultdict(list)
    for cell in report.cells:
        if cell.status is Status.ERROR or (cell.status.is_bad and not cell.unexplained):
            groups[cell.reason].append(cell)
    return list(groups.values())
