"""Findings and totals in words, for every view that shows them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from conformance.data.results import Cell, Finding, Report, Status, unchecked
from conformance.data.trace import UNMEASURED, Culprit
from conformance.report.causes import by_cause
from conformance.report.paths import short_path, with_short_paths
from conformance.spec.pipelines import in_order

# Control characters, and the marks that reorder text or that XML forbids.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_SHOWN_PER_CELL = 8
_LINES_PER_VALUE = 12
_PLACES_SHOWN = 2  # per cause, besides the one that is shown in full


def literal(text: str) -> str:
    """Spell out the characters that a terminal would obey, such as `\\x1b`."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `literal`, but also spell out line breaks and tabs, as for a cell of a table."""
    return literal(text).replace("\n", "\\n").replace("\t", "\\t")


def lines_of(text: str) -> list[str]:
    """Split text at line ends only. `splitlines` would also split at a form feed or the like."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def value_text(value: object) -> str:
    return "nothing" if value is None else value if isinstance(value, str) else repr(value)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def names_text(names: Iterable[str | None], limit: int | None = 4) -> str:
    """Join the first few different names, and say how many more there are."""
    unique = list(dict.fromkeys(filter(None, names)))
    shown = unique[:limit]
    more = f" and {len(unique) - len(shown)} more" if shown != unique else ""
    return ", ".join(shown) + more


def cells_text(cells: Iterable[Cell], limit: int | None = 4) -> str:
    """Name cells by case, as in `a [dynamo, inductor], b [dynamo] and 2 more`."""
    pipelines = defaultdict(list)
    for cell in cells:
        pipelines[cell.case].append(cell.pipeline)
    return names_text(
        (f"{case} [{', '.join(in_order(of))}]" for case, of in pipelines.items()), limit
    )


def check_text(finding: Finding) -> str:
    return f"{finding.check} ({finding.field})" if finding.field else finding.check


def headline(finding: Finding) -> str:
    """Describe a finding in a line, as in `annotations missing at joint on aten.mm.default`."""
    words = [
        f"{check_text(finding)} {finding.kind}",
        f"at {finding.stage}" if finding.stage else "",
        f"on {finding.op}" if finding.op else "",
        _inductor_text(finding),
    ]
    return " ".join(filter(None, words))


def _inductor_text(finding: Finding) -> str:
    pattern = f", pattern {finding.pattern}" if finding.pattern else ""
    return f"(Inductor pass {finding.inductor_pass}{pattern})" if finding.inductor_pass else ""


def cause_headline(findings: Sequence[Finding]) -> str:
    """Describe a cause in a line, as in `annotations missing; source_fn wrong at post_grad`."""
    if _are_alike(findings):
        return headline(replace(findings[0], op=names_text((each.op for each in findings), 2)))
    kinds = defaultdict(set)
    for each in findings:
        kinds[check_text(each)].add(each.kind)
    checks = defaultdict(list)
    for check, its_kinds in sorted(kinds.items()):
        checks[" or ".join(sorted(its_kinds))].append(check)
    broken = "; ".join(f"{', '.join(names)} {kind}" for kind, names in checks.items())
    stages = names_text(each.stage for each in findings)
    words = [broken, f"at {stages}" if stages else "", _inductor_text(findings[0])]
    return " ".join(filter(None, words))


def _are_alike(findings: Sequence[Finding]) -> bool:
    return len({(each.check, each.field, each.kind, each.stage) for each in findings}) == 1


def culprit_text(culprit: Culprit) -> str:
    if not culprit.file:  # it is not written in Python
        return culprit.function
    return str(replace(culprit, file=short_path(culprit.file)))


def source_text(finding: Finding) -> str:
    where = f"  ({short_path(finding.file)}:{finding.line})" if finding.file else ""
    return f"{finding.source}{where}"


def finding_facts(finding: Finding) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each fact that a finding has."""
    if finding.culprit:
        yield "culprit", culprit_text(finding.culprit)
    if finding.source:
        yield "source", source_text(finding)
    if finding.check not in ("snapshot", "known_defect"):
        yield "expected", value_text(finding.expected)
        yield "actual", value_text(finding.actual)
    if finding.size is not None and finding.size < UNMEASURED:
        yield "error", f"{finding.size:.2g} of the size of eager's elements"
    if finding.cause:
        yield "cause", f"the known defect {finding.cause}, which does not excuse these numbers"


def labelled(name: str, value: str) -> list[str]:
    """Return the first lines of `name: value`, with the value in an aligned column."""
    return lines_of(f"{name + ':':<9} {value}")[:_LINES_PER_VALUE]


def details(finding: Finding) -> Iterator[str]:
    """Yield the lines under a finding's headline: its message and its facts."""
    yield from lines_of(finding.message)
    for name, value in finding_facts(finding):
        yield from labelled(name, value)


def cause_details(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield the culprit, the first finding as an example, and the places of some others."""
    first = findings[0]
    if first.culprit:
        yield from labelled("culprit", culprit_text(first.culprit))
    if not _are_alike(findings):
        yield from labelled("example", headline(replace(first, inductor_pass=None)))
    yield from details(replace(first, culprit=None))
    places = [
        each for each in dict.fromkeys(map(_place, findings)) if each and each != _place(first)
    ]
    for place in places[:_PLACES_SHOWN]:
        yield from labelled("also", place)
    if len(places) > _PLACES_SHOWN:
        yield f"and {counted(len(places) - _PLACES_SHOWN, 'more place')}"


def _place(finding: Finding) -> str:
    if finding.source:
        return f"{finding.op} from {source_text(finding)}"
    return finding.op or finding.message


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def findings_text(findings: Sequence[Finding], limit: int | None = None) -> list[str]:
    """Describe the findings of one cell by cause, for at most `limit` causes."""
    groups = by_cause(findings)
    lines = []
    for group in groups[:limit]:
        count = f" ({len(group)} findings)" if len(group) > 1 else ""
        lines += [cause_headline(group) + count, *indented(cause_details(group))]
    if hidden := sum(map(len, groups[limit:] if limit else [])):
        lines.append(f"and {hidden} more findings, which --json and --html hold")
    return lines


def reason_lines(cell: Cell) -> list[str]:
    return lines_of(with_short_paths(cell.reason or ""))


def output_and_rerun(cell: Cell) -> Iterator[str]:
    """Yield the end of what a bad cell printed, and the command that runs it again."""
    if cell.output.strip():
        yield "its last output:"
        yield from indented(lines_of(cell.output.strip())[-15:])
    if cell.rerun:
        yield f"rerun: {cell.rerun}"


def failure_text(cell: Cell) -> str:
    """Describe a cell that failed or broke: its reason, its new findings and its output."""
    findings = findings_text(cell.unexplained, _SHOWN_PER_CELL)
    return literal("\n".join([*reason_lines(cell), *findings, *output_and_rerun(cell)]))


def known_slugs(cell: Cell) -> list[str]:
    return sorted({finding.known for finding in cell.findings if finding.known})


def totals(report: Report) -> str:
    """Write a summary's last line: the cells by status, the torch and the device."""
    counts = Counter(cell.status for cell in report.cells)
    text = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    environment = report.environment
    partial = " (partial: the run was stopped)" if report.partial else ""
    partial += " (not green: something was not checked)" if unchecked(report) else ""
    where = f"torch {environment.torch_text}, {environment.device_text}"
    return f"{text or 'no cell ran'} on {where}{partial}"
