"""Findings and totals in words, for every view that shows them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from conformance.data.results import Cell, Finding, Report, Status
from conformance.report.causes import by_cause

# Control characters, and the marks that reorder text or that XML forbids.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_SHOWN_PER_CELL = 8
_PLACES_SHOWN = 4  # per cause, besides the one that is shown in full


def literal(text: str) -> str:
    """The user's text with what a terminal would obey spelled out, such as `\\x1b`."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """`literal`, for a place such as a table where a line break or a tab would not survive."""
    return literal(text).replace("\n", "\\n").replace("\t", "\\t")


def lines_of(text: str) -> list[str]:
    """Unlike `splitlines`, this keeps a form feed or the like, for `literal` to spell out."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def value_text(value: object) -> str:
    return "nothing" if value is None else value if isinstance(value, str) else repr(value)


def headline(finding: Finding) -> str:
    """Such as `annotations missing at joint on aten.copy_.default`."""
    words = [finding.check, f"({finding.field})" if finding.field else "", finding.kind]
    words += [
        f"at {finding.stage}" if finding.stage else "",
        f"on {finding.op}" if finding.op else "",
    ]
    if finding.inductor_pass:
        pattern = f", pattern {finding.pattern}" if finding.pattern else ""
        words.append(f"(Inductor pass {finding.inductor_pass}{pattern})")
    return " ".join(filter(None, words))


def details(finding: Finding) -> Iterator[str]:
    yield from lines_of(finding.message)
    if finding.source:
        where = f"  ({finding.file}:{finding.line})" if finding.file else ""
        yield f"source:   {finding.source}{where}"
    if finding.culprit:
        yield f"culprit:  {finding.culprit}"
    if finding.check not in ("snapshot", "known_defect"):
        yield f"expected: {value_text(finding.expected)}"
        yield from lines_of(f"actual:   {value_text(finding.actual)}")[:12]


def other_places(group: Sequence[Finding]) -> Iterator[str]:
    """Where the findings of one cause are, besides the first."""
    places = [each for each in dict.fromkeys(map(_place, group)) if each][bool(_place(group[0])) :]
    yield from (f"also:     {place}" for place in places[:_PLACES_SHOWN])
    if len(places) > _PLACES_SHOWN:
        yield f"and {len(places) - _PLACES_SHOWN} more places"


def _place(finding: Finding) -> str:
    if finding.source:
        return f"{finding.op} from {finding.source}  ({finding.file}:{finding.line})"
    return finding.op or finding.message


def findings_text(findings: Sequence[Finding], limit: int | None = None) -> list[str]:
    groups = by_cause(findings)
    lines = []
    for group in groups[:limit]:
        more = f", and {len(group) - 1} more like it" if len(group) > 1 else ""
        lines.append(headline(group[0]) + more)
        lines += (f"  {line}" for line in (*details(group[0]), *other_places(group)))
    if hidden := sum(map(len, groups[limit:] if limit else [])):
        lines.append(f"and {hidden} more findings, which --json and --html hold")
    return lines


def failure_text(cell: Cell) -> str:
    """Everything about a cell that failed or broke, and how to run it again."""
    lines = [*lines_of(cell.reason or ""), *findings_text(cell.unexplained, _SHOWN_PER_CELL)]
    if cell.output.strip():
        lines += [
            "its last output:",
            *(f"  {line}" for line in lines_of(cell.output.strip())[-15:]),
        ]
    if cell.rerun:
        lines.append(f"rerun: {cell.rerun}")
    return literal("\n".join(lines))


def known_slugs(cell: Cell) -> list[str]:
    return sorted({finding.known for finding in cell.findings if finding.known})


def totals(report: Report) -> str:
    counts = Counter(cell.status for cell in report.cells)
    text = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    environment = report.environment
    partial = " (partial: the run was stopped)" if report.partial else ""
    return f"{text or 'no cell ran'} on torch {environment.torch}, {environment.device}{partial}"
