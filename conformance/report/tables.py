"""The report's counts, and its tables as rows of text for any view to lay out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from conformance.data.pipelines import in_order
from conformance.data.results import Cell, FieldTally, Report


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def tabulate_statuses(report: Report) -> Table:
    """Tabulate each cell's status, with cases as rows and pipelines as columns."""
    pipelines = in_order(cell.pipeline for cell in report.cells)
    statuses: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in report.cells:
        statuses[cell.case][cell.pipeline] = cell.status.value
    rows = [
        [case, *(row.get(name, "") for name in pipelines)] for case, row in sorted(statuses.items())
    ]
    return Table("Cases by pipelines", ["case", *pipelines], rows)


def tabulate_fields(report: Report) -> Table:
    """Tabulate, by stage and field, how many of the judged nodes have the field right."""
    stages: dict[str, dict[str, list[FieldTally]]] = defaultdict(lambda: defaultdict(list))
    for stage, field, tally in list_tallies(report):
        stages[stage][field].append(tally)
    fields = sorted({field for row in stages.values() for field in row})
    rows = [[stage, *(_format_share(row[f]) for f in fields)] for stage, row in stages.items()]
    return Table("Nodes that carry each field correctly", ["stage", *fields], rows)


def _format_share(tallies: list[FieldTally]) -> str:
    correct = sum(tally.correct for tally in tallies)
    judged = correct + sum(tally.faulty for tally in tallies)
    unjudged = sum(tally.unjudged for tally in tallies)
    parts = [f"{correct}/{judged}" if judged else "", f"{unjudged} not checked" if unjudged else ""]
    return ", ".join(filter(None, parts))


def list_tallies(report: Report) -> Iterator[tuple[str, str, FieldTally]]:
    """Yield each tally that shows something, with its `pipeline:stage` and its field."""
    order = in_order(cell.pipeline for cell in report.cells)
    for cell in sorted(report.cells, key=lambda cell: order.index(cell.pipeline)):
        is_annotated = bool(find_annotation_keys(cell))
        for coverage in cell.coverage:
            for field, tally in coverage.fields.items():
                # With no annotation anywhere, each node is right to have none.
                if field != "annotations" or is_annotated or tally.faulty:
                    yield f"{cell.pipeline}:{coverage.stage}", field, tally


def find_annotation_keys(cell: Cell) -> set[str]:
    """Return the keys of the annotations that the cell's nodes have, or should have."""
    keys = {key for stage in cell.stages for _, node in stage.nodes() for key in node.annotation}
    faults = (found for found in (*cell.findings, *cell.ignored) if found.check == "annotations")
    return keys.union(*(found.expected for found in faults if isinstance(found.expected, dict)))


def mark_faulty_fields(report: Report) -> dict[tuple[str, str], str]:
    """Mark each row and column of `tabulate_fields` that has a faulty node as `new` or `known`."""
    marks = {
        (stage, field): "known" for stage, field, tally in list_tallies(report) if tally.faulty
    }
    for cell in report.cells:
        places = ((f"{cell.pipeline}:{stage}", field) for stage, field in _find_unexcused(cell))
        marks |= dict.fromkeys(places, "new")
    return marks


def _find_unexcused(cell: Cell) -> set[tuple[str | None, str]]:
    """Return each stage and field with a fault that no known defect excuses, inherited or not."""
    findings = (*cell.findings, *cell.ignored)
    found = {(finding.stage, finding.check) for finding in findings if not finding.defect}
    reported = Counter((finding.stage, finding.check) for finding in findings)
    parents = {stage.name: stage.parent for stage in cell.stages}
    for coverage in cell.coverage:
        for field, tally in coverage.fields.items():
            inherits = tally.faulty > reported[coverage.stage, field]
            if inherits and (parents.get(coverage.stage), field) in found:
                found.add((coverage.stage, field))
    return found


def count_nodes(report: Report) -> Counter[str]:
    """Count the call nodes by how they were judged: tied, by_line, exempt or unjudged."""
    coverages = [coverage for cell in report.cells for coverage in cell.coverage]
    bases = ("tied", "by_line", "exempt", "unjudged")
    return Counter({basis: sum(getattr(stage, basis) for stage in coverages) for basis in bases})
