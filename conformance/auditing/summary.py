"""An audit in words: its findings by cause across all pipelines, known defects apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from conformance.data.results import Cell, Finding, Report, Status
from conformance.report.causes import by_cause_across
from conformance.report.tables import coverage_text, unseen_text
from conformance.report.wording import (
    details,
    failure_text,
    headline,
    literal,
    other_places,
    totals,
)
from conformance.spec.pipelines import in_order

Group = list[tuple[Cell, Finding]]


def summary_text(report: Report) -> str:
    groups = by_cause_across((cell, each) for cell in report.cells for each in cell.findings)
    new = [line for group in groups if not group[0][1].known for line in _new_cause(group)]
    known = [line for group in groups if group[0][1].known for line in _known(group, report)]
    sections = {
        "New findings": new,
        "Errors": list(_errors(report)),
        "Known torch defects": known,
        "Notes": list(report.notes),
        "Pipelines": [_verdict(cell) for cell in report.cells],
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return literal("\n\n".join([*blocks, f"{coverage_text(report)}\n{totals(report)}"]))


def _new_cause(group: Group) -> Iterator[str]:
    findings = [finding for _, finding in group]
    yield f"{headline(findings[0])} ({_extent(group)})"
    yield from (f"  {line}" for line in (*details(findings[0]), *other_places(findings)))


def _known(group: Group, report: Report) -> Sequence[str]:
    slug = group[0][1].known or ""
    return f"{slug} ({_extent(group)})", f"  {report.defects.get(slug, '')}"


def _extent(group: Group) -> str:
    count = "1 finding" if len(group) == 1 else f"{len(group)} findings"
    return f"{count} in {', '.join(in_order(cell.pipeline for cell, _ in group))}"


def _errors(report: Report) -> Iterator[str]:
    pipelines: dict[str, list[str]] = defaultdict(list)
    for cell in report.cells:
        if cell.status is Status.ERROR:
            pipelines[failure_text(cell)].append(cell.pipeline)
    for text, names in pipelines.items():
        yield ", ".join(names)
        yield from (f"  {line}" for line in text.splitlines())


def _verdict(cell: Cell) -> str:
    reason = f": {cell.reason}" if cell.reason and cell.status is not Status.ERROR else ""
    unseen = f" ({text})" if (text := unseen_text(cell)) else ""
    return f"{cell.pipeline:<17} {cell.status}{unseen}{reason}"
