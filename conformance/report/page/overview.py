"""The first page's list of causes, and each cell's share of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from conformance.data.results import Cell, Finding, Report
from conformance.report.causes import find_causes, group_broken_cells
from conformance.report.losses import describe_losses
from conformance.report.page.cell_view import view_cause
from conformance.report.problems import split_reason, tell_apart, title_causes
from conformance.report.wording import format_count, list_rating, list_ways_out, name_cells


@dataclass
class ListedCell:
    """A cell with its findings by cause, and all that the filter can select it by."""

    index: int
    cell: Cell
    groups: list[list[Finding]] = field(default_factory=list)
    # Each check and cause, with the number of its first finding. An error has 0.
    topics: dict[str, int] = field(default_factory=dict)

    def add_group(self, topic: str, findings: list[Finding]) -> None:
        first = sum(map(len, self.groups)) + 1
        self.groups.append(findings)
        self.topics[topic] = first
        for number, finding in enumerate(findings, first):
            self.topics.setdefault(finding.check, number)


@dataclass(frozen=True)
class CauseRow:
    """One row in the list of causes."""

    topic: str
    mark: str
    title: str  # in the filter, where it stands alone
    count: str
    name: str
    text: str
    cells: str
    opens: int  # the cell of its example
    finding: int | None = None  # the example's number in that cell
    is_strict: bool = False  # it is known, and fails all the same
    losses: Sequence[str] = ()
    defect: str = ""  # the known defect, if that is no excuse, and its harm and ways out


def list_causes(report: Report) -> tuple[list[CauseRow], list[ListedCell]]:
    """Return the rows of causes, new ones first, and every cell with its findings by cause."""
    listed = {
        (cell.case, cell.pipeline): ListedCell(index, cell)
        for index, cell in enumerate(report.cells)
    }
    new: list[CauseRow] = []
    known: list[CauseRow] = []
    causes, broken = find_causes(report), group_broken_cells(report)
    for number, (cause, title) in enumerate(zip(causes, title_causes(causes), strict=True), 1):
        its_cells = [listed[cell.case, cell.pipeline] for cell in cause.cells]
        view = view_cause(cause.findings, title, report.defects)
        row = CauseRow(
            topic=cause.defect or f"cause {number}",
            mark=view.mark,
            title=cause.defect or title,
            count=format_count(len(cause.findings), "finding"),
            name=view.name,
            text=view.summary or view.headline,
            cells=_name_places(cause.cells, report),
            opens=its_cells[0].index,
            finding=sum(map(len, its_cells[0].groups)) + 1,
            is_strict=view.is_strict,
            losses=() if cause.known else describe_losses(cause.by_cell),
            defect=_describe_defect(cause.findings[0], report),
        )
        (known if cause.defect else new).append(row)
        for entry, (_, findings) in zip(its_cells, cause.by_cell, strict=True):
            entry.add_group(row.topic, findings)
    for number, (cells, title) in enumerate(zip(broken, _title_errors(broken), strict=True), 1):
        first, topic = cells[0], f"error {number}"
        count, where = format_count(len(cells), "cell"), _name_places(cells, report)
        opens = listed[first.case, first.pipeline].index
        new.append(CauseRow(topic, first.status, title, count, "", title, where, opens))
        for cell in cells:
            listed[cell.case, cell.pipeline].topics[topic] = 0
    return [*new, *known], list(listed.values())


def _describe_defect(finding: Finding, report: Report) -> str:
    rating = report.ratings.get(finding.known or finding.cause or "")
    notes = [f"{name}: {text}" for name, text in (*list_rating(rating), *list_ways_out(rating))]
    if finding.cause and not finding.strict:
        notes.insert(
            0, f"The known defect {finding.cause}: {report.defects.get(finding.cause, '')}"
        )
    return " · ".join(notes)


def _title_errors(groups: list[list[Cell]]) -> list[str]:
    """Title each group of broken cells by the start of its reason, and if need be by the end."""
    reasons = [split_reason(cells[0]) for cells in groups]
    starts = [" ".join(lines[:3]) for lines in reasons]
    return tell_apart(starts, ["\n".join(reversed(lines)) for lines in reasons])


def _name_places(cells: list[Cell], report: Report) -> str:
    if all(cell.case == cells[0].case for cell in report.cells):  # as in an audit
        return ", ".join(cell.pipeline for cell in cells)
    return name_cells(cells, 1)
