"""An audit in words: its findings by cause across all pipelines, known defects apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from conformance.data.results import Cell, Finding, Report, Status
from conformance.report.tables import coverage_text
from conformance.report.wording import details, failure_text, headline, literal, totals
from conformance.spec.pipelines import in_order

_LINES_SHOWN = 4  # per cause, besides the one that is shown in full

Group = list[tuple[Cell, Finding]]


def summary_text(report: Report) -> str:
    groups = _by_cause(report)
    new = [line for group in groups if not group[0][1].known for line in _new_cause(group)]
    known = [line for group in groups if group[0][1].known for line in _known(group, report)]
    sections = {
        "New findings": new,
        "Errors": list(_errors(report)),
        "Known torch defects": known,
        "Pipelines": [_verdict(cell) for cell in report.cells],
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return literal("\n\n".join([*blocks, f"{coverage_text(report)}\n{totals(report)}"]))


def _by_cause(report: Report) -> list[Group]:
    groups: dict[object, Group] = defaultdict(list)
    for cell in report.cells:
        for each in cell.findings:
            # One pass that loses a field loses it for many ops, but each error is its own cause.
            error = each.actual if each.check == "capture" else None
            cause = (each.check, each.kind, each.stage, each.inductor_pass, each.pattern, error)
            groups[each.known or cause].append((cell, each))
    return list(groups.values())


def _new_cause(group: Group) -> Iterator[str]:
    first, *others = (finding for _, finding in group)
    yield f"{headline(first)} ({_extent(group)})"
    yield from (f"  {line}" for line in details(first))
    places = [each for each in dict.fromkeys(map(_place, others)) if each and each != _place(first)]
    yield from (f"  also:     {place}" for place in places[:_LINES_SHOWN])
    if len(places) > _LINES_SHOWN:
        yield f"  and {len(places) - _LINES_SHOWN} more places"


def _place(finding: Finding) -> str:
    if finding.source:
        return f"{finding.op} from {finding.source}  ({finding.file}:{finding.line})"
    return finding.op or finding.message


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
    reason = f": {cell.reason}" if cell.status is Status.UNSUPPORTED else ""
    return f"{cell.pipeline:<17} {cell.status}{reason}"
