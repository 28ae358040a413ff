"""The report's tables as rows of text, for any view to lay out."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from conformance.data.pipelines import in_order
from conformance.data.results import Cell, Report

_BASES = ("tied", "by_line", "exempt", "unjudged")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def status_table(report: Report) -> Table:
    """Tabulate each cell's status, with cases as rows and pipelines as columns."""
    pipelines = in_order(cell.pipeline for cell in report.cells)
    statuses: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in report.cells:
        statuses[cell.case][cell.pipeline] = cell.status.value
    rows = [
        [case, *(row.get(name, "") for name in pipelines)] for case, row in sorted(statuses.items())
    ]
    return Table("Cases by pipelines", ["case", *pipelines], rows)


def _stage_counts(report: Report) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    order = in_order(cell.pipeline for cell in report.cells)
    for cell in sorted(report.cells, key=lambda cell: order.index(cell.pipeline)):
        for coverage in cell.coverage:
            row = counts[f"{cell.pipeline}:{coverage.stage}"]
            row.update({basis: getattr(coverage, basis) for basis in _BASES})
            for field, tally in coverage.fields.items():
                row[f"{field} correct"] += tally.correct
                row[f"{field} due"] += tally.correct + tally.faulty
                row[f"{field} exempt"] += sum(tally.exempt.values())
    return counts


def field_table(report: Report) -> Table:
    """Tabulate, by stage and field, how many of the nodes that should have it have it right."""
    fields = sorted({f for cell in report.cells for each in cell.coverage for f in each.fields})
    rows = [
        [
            stage,
            *(
                f"{row[f'{f} correct']}/{row[f'{f} due']}" if row[f"{f} due"] else ""
                for f in fields
            ),
        ]
        for stage, row in _stage_counts(report).items()
    ]
    return Table("Nodes that carry each field correctly", ["stage", *fields], rows)


def unexplained_fields(report: Report) -> set[tuple[str, str]]:
    """Return the rows and columns of `field_table` that a new finding lowers.

    That includes the later stages that inherit the fault.
    """
    return {
        (f"{cell.pipeline}:{stage}", field)
        for cell in report.cells
        if cell.unexplained
        for stage, field in _unexplained_in(cell)
    }


def _unexplained_in(cell: Cell) -> set[tuple[str | None, str]]:
    found = {(each.stage, each.check) for each in cell.findings if not each.defect}
    reported = Counter((each.stage, each.check) for each in cell.findings)
    parents = {stage.name: stage.parent for stage in cell.stages}
    for coverage in cell.coverage:
        for field, tally in coverage.fields.items():
            inherits = tally.faulty > reported[coverage.stage, field]
            if inherits and (parents.get(coverage.stage), field) in found:
                found.add((coverage.stage, field))
    return found


def exemptions(report: Report) -> Counter[str]:
    """Count how often each exemption spared a field of a node."""
    counts: Counter[str] = Counter()
    for tally in (t for cell in report.cells for c in cell.coverage for t in c.fields.values()):
        counts.update(tally.exempt)
    return counts


def count_leniencies(report: Report) -> Counter[str]:
    """Count the nodes that needed each leniency, other than the exemptions."""
    coverages = (coverage for cell in report.cells for coverage in cell.coverage)
    return sum((Counter(coverage.leniencies) for coverage in coverages), Counter())


def node_counts(report: Report) -> Counter[str]:
    """Count the call nodes by how they were judged: tied, by_line, exempt or unjudged."""
    rows = _stage_counts(report).values()
    return Counter({basis: sum(row[basis] for row in rows) for basis in _BASES})


def coverage_text(report: Report) -> str:
    counts = node_counts(report)
    total = counts.total()
    truth = "the first graph" if report.watched else "eager ops"
    words = (f"tied to {truth}", "judged by line", "exempt", "unjudged")
    shares = (
        f"{counts[basis] / (total or 1):.1%} {word}"
        for basis, word in zip(_BASES, words, strict=True)
        if counts[basis] or basis != "by_line"  # only a stored report has those
    )
    return f"{total} call nodes: {', '.join(shares)}"


def uncaptured_text(cell: Cell) -> str | None:
    """Say how many of eager's ops a cell's first graphs hold, or return None if all."""
    if cell.captured_ops is None or cell.captured_ops == cell.eager_ops:
        return None
    return f"its graphs hold {cell.captured_ops} of eager's {cell.eager_ops} ops"


def uncaptured_lines(report: Report) -> list[str]:
    """List the cells that did not capture every op, with like cells of a case on one line."""
    pipelines: dict[tuple[str, str], list[str]] = defaultdict(list)
    for cell in report.cells:
        if text := uncaptured_text(cell):
            pipelines[cell.case, text].append(cell.pipeline)
    return [
        f"{case} [{', '.join(in_order(names))}]: {text}"
        for (case, text), names in sorted(pipelines.items())
    ]
