"""What is red in a report, with one entry for each cause."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from conformance.data.pipelines import in_order
from conformance.data.results import Cell, Report, Status
from conformance.report.causes import Cause, broken_cells, causes_of
from conformance.report.wording import (
    cause_details,
    cells_text,
    counted,
    labelled,
    names_text,
    output_and_rerun,
    reason_lines,
    report_titles,
)

_WITH_EXAMPLES = 20  # causes; a changed torch can change every snapshot in its own way
_CASES_NAMED = 6


@dataclass(frozen=True)
class Entry:
    """The text for one cause, or for the cells that broke for one reason."""

    status: Status
    title: str
    lines: list[str]


def problem_entries(report: Report, *, verbose: bool = False) -> Iterator[Entry]:
    """Yield an entry for each new cause, and then for each group of broken cells."""
    limit = None if verbose else _CASES_NAMED
    causes = [each for each in causes_of(report) if not each.known]
    for index, (cause, title) in enumerate(zip(causes, report_titles(causes), strict=True)):
        cells = labelled("cells", cells_text(cause.cells, limit))
        if verbose or index < _WITH_EXAMPLES:
            lines = [*cause_details(cause.findings), *cells, *output_and_rerun(cause.cells[0])]
        else:
            lines = cells
        yield Entry(Status.FAILED, _title(cause, title), lines)
    for group in broken_cells(report):
        yield _broken(group, limit)


def _title(cause: Cause, headline: str) -> str:
    first = cause.findings[0]
    if (first.check, first.kind) == ("known_defect", "vanished"):  # other cells may still show it
        return f"the entry {first.expected} is out of date"
    return f"{headline} ({where_found(cause)})"


def wrong_number_lines(report: Report) -> list[str]:
    """Say whose numbers are wrong, and by which known defect. A summary begins with this."""
    cases = defaultdict(list)
    for cell in report.cells:
        for each in cell.unexplained:
            if each.size is not None:
                cases[each.check, each.cause].append(cell.case)
    is_one_model = len({cell.case for cell in report.cells}) == 1
    lines = []
    for (check, cause), names in cases.items():
        whose = f"This model's {check}" if is_one_model else f"The {check} of {names_text(names)}"
        by = f", by the known defect {cause}: {report.defects.get(cause, '')}" if cause else "."
        lines.append(f"{whose} are wrong{by}")
    return lines


def new_totals(report: Report) -> list[str]:
    """Count the new findings and their causes, and then those that fail only with `--strict`."""
    failing = [cause for cause in causes_of(report) if not cause.known]
    sizes = {
        "New findings": [len(each.findings) for each in failing if not each.defect],
        "Known findings, which --strict fails": [len(e.findings) for e in failing if e.defect],
    }
    return [
        f"{name}: {sum(each)}, from {counted(len(each), 'cause')}"
        for name, each in sizes.items()
        if each
    ]


def where_found(cause: Cause) -> str:
    """Count a cause's findings and name its pipelines: `3 findings in dynamo, inductor`."""
    pipelines = names_text(in_order(cell.pipeline for cell in cause.cells), None)
    return f"{counted(len(cause.findings), 'finding')} in {pipelines}"


def _broken(cells: list[Cell], limit: int | None) -> Entry:
    first = cells[0]
    title = f"{first.status.upper()} {cells_text(cells, limit)}"
    return Entry(first.status, title, [*reason_lines(first), *output_and_rerun(first)])
