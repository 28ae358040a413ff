"""What a run says first: which known defects have spread, and which are fixed in which cells."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.data.results import Cell, Finding, Report
from conformance.report.wording import join_names, name_cells


def tally_text(fixed: int, remaining: int) -> str:
    # Programs read this, so even one cell is "cells".
    return f"fixed in {fixed} cells, remains in {remaining}"


def _changes(cell: Cell, kind: str) -> list[Finding]:
    """Return what the cell's comparison with its records has found of one kind."""
    found = (*cell.findings, *cell.drift)
    return [finding for finding in found if (finding.check, finding.kind) == ("known_defect", kind)]


def _cells_by_slug(report: Report, kind: str) -> dict[str, list[Cell]]:
    cells = defaultdict(list)
    for cell in report.cells:
        for slug in dict.fromkeys(finding.expected for finding in _changes(cell, kind)):
            cells[slug].append(cell)
    return cells


def _fixed_and_remaining(report: Report, slug: str) -> tuple[list[Cell], list[Cell]]:
    fixed = _cells_by_slug(report, "fixed").get(slug, [])
    return fixed, [cell for cell in report.cells if cell.shows(slug)]


def defect_tally(report: Report, slug: str) -> str:
    fixed, remaining = _fixed_and_remaining(report, slug)
    return f"{slug}: {tally_text(len(fixed), len(remaining))}"


def regression_lines(report: Report) -> Iterator[str]:
    """Name the known defects that spoil more than they did when the cells were recorded."""
    for slug, cells in _cells_by_slug(report, "spread").items():
        yield f"Regression inside the known defect {slug}: {name_cells(cells)}"


def fix_lines(report: Report) -> Iterator[str]:
    """Say how far each defect is fixed, and which other cells have fewer faults than recorded."""
    among = " of those that ran" if report.filtered or report.partial or report.shard else ""
    for slug in _cells_by_slug(report, "fixed"):
        _, remaining = _fixed_and_remaining(report, slug)
        yield defect_tally(report, slug) + (f": {name_cells(remaining)}" if remaining else among)
    if cells := [cell for cell in report.cells if _changes(cell, "reduced")]:
        checks = (found.field for cell in cells for found in _changes(cell, "reduced"))
        yield f"Fewer faults in {join_names(checks)} than recorded: {name_cells(cells)}"


def defect_lines(report: Report, slug: str) -> Iterator[str]:
    """Yield the last lines of a run of one defect's cells: each cell by name, then the counts."""
    fixed, remaining = _fixed_and_remaining(report, slug)
    told = {cell.name for cell in (*fixed, *remaining)}
    untold = [cell for cell in report.cells if cell.name not in told]
    for title, cells in (("fixed", fixed), ("remains", remaining), ("cannot tell", untold)):
        yield from [f"{title}: {name_cells(cells, None)}"] if cells else []
    yield defect_tally(report, slug)
