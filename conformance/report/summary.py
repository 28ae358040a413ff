"""The text of an audit's summary, and the lines that it shares with the other views.

Each `*_lines` function covers one topic: in a line or two, or with `full` in every detail.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from conformance.data.results import Cell, Report, Status, unchecked
from conformance.report.causes import causes_of
from conformance.report.problems import new_totals, problem_entries, where_found, wrong_number_lines
from conformance.report.tables import count_leniencies, coverage_text, exemptions, uncaptured_lines
from conformance.report.wording import (
    cells_text,
    findings_text,
    indented,
    literal,
    names_text,
    one_line,
    totals,
)

_DEFECTS_NAMED = _COMPILATIONS_NAMED = 8
_DRIFT_LINES = 20  # for one cell
_SAID_FIRST = ("fixed", "reduced")  # the kinds of drift that `fix_lines` covers


def summary_text(report: Report, *, verbose: bool = False) -> str:
    """Write an audit's summary: what is red, by cause, and a few lines on the rest.

    What someone has to act on is never cut short: a red audit, a refusal or a note.
    """
    entries = problem_entries(report, verbose=verbose)
    problems = ["\n".join([each.title, *indented(each.lines)]) for each in entries]
    rest = [
        *known_lines(report, full=verbose or bool(problems)),
        *declined_lines(report, full=True),
        *note_lines(report, full=True),
        _cells_line(report, full=verbose),
        *coverage_lines(report, full=verbose),
        totals(report),
    ]
    return literal(
        "\n\n".join([*wrong_number_lines(report), *new_totals(report), *problems, "\n".join(rest)])
    )


def _cells_line(report: Report, full: bool) -> str:
    if not report.watched:
        return "Pipelines: " + ", ".join(f"{cell.pipeline} {cell.status}" for cell in report.cells)
    if not report.cells:
        return "NOT CHECKED: the program compiled nothing"
    verdicts = [f"{cell.case} [{cell.pipeline}] {cell.status}" for cell in report.cells]
    return f"Compilations: {names_text(verdicts, None if full else _COMPILATIONS_NAMED)}"


def known_lines(report: Report, full: bool) -> Iterator[str]:
    known = {cause.known: cause for cause in causes_of(report) if cause.known}
    if known and not full:
        yield f"Known defects ({len(known)}): {names_text(known, _DEFECTS_NAMED)}"
    elif known:
        yield "Known defects"
        for slug, cause in known.items():
            yield f"  {slug} ({where_found(cause)})"
            yield f"    {report.defects.get(slug, '')}"


def declined_lines(report: Report, full: bool) -> list[str]:
    """Say what this torch lacks or refuses on purpose, and in which cells."""
    by_reason: dict[str, list[Cell]] = defaultdict(list)
    for cell in report.cells:
        if cell.reason and cell.status is not Status.ERROR:
            by_reason[cell.reason].append(cell)
    limit = None if full else 1
    lines = [f"Unsupported: {cells_text(each, limit)}: {why}" for why, each in by_reason.items()]
    return _first_or_all(lines, full)


def drift_lines(report: Report, full: bool) -> Iterator[str]:
    """Name the cells that differ from their records, and are allowed to."""
    drifted = [c for c in report.cells if any(f.kind not in _SAID_FIRST for f in c.drift)]
    for cells in [[cell] for cell in drifted] if full else filter(None, [drifted]):
        yield f"DRIFT {cells_text(cells)}: not as recorded"
        yield from indented(findings_text(cells[0].drift)[:_DRIFT_LINES] if full else [])


def note_lines(report: Report, full: bool) -> list[str]:
    notes = report.notes if full else filter(None, ["; ".join(report.notes)])
    remarks = [f"Note on {cells_text([c])}: {c.remark}" for c in report.cells if c.remark]
    return [*(f"Note: {each}" for each in notes), *_first_or_all(remarks, full)]


def coverage_lines(report: Report, full: bool) -> Iterator[str]:
    """Say how much was captured, judged and exempt, and what was not checked."""
    yield from _first_or_all([f"Not wholly captured: {e}" for e in uncaptured_lines(report)], full)
    if any(cell.coverage for cell in report.cells):
        yield coverage_text(report)
    for reason, count in exemptions(report).most_common() if full else ():
        yield f"  {count} fields exempt: {reason}"
    for label, count in count_leniencies(report).most_common() if full else ():
        yield f"  {count} nodes passed by a leniency: {label}"
    yield from filter(None, [account_text(report)])
    yield from indented(exempt_lines(report) if full else [])
    yield from unchecked_lines(report)


def unchecked_lines(report: Report) -> list[str]:
    """Say what was not checked, which keeps a run from being green without any finding."""
    return [f"NOT CHECKED: {reason}" for reason in unchecked(report)]


def account_text(report: Report) -> str:
    """Count what was checked, exempt and open. Empty for an old report, which has no account."""
    counts = Counter(debt.state for cell in report.cells for debt in cell.account)
    states = ", ".join(f"{counts[each]} {each}" for each in ("checked", "exempt", "open"))
    return f"Account: {states}" if counts else ""


def exempt_lines(report: Report) -> list[str]:
    """Count what was exempt or left open, by reason."""
    debts = (debt for cell in report.cells for debt in cell.account if debt.state != "checked")
    counts = Counter((debt.state, debt.what, debt.why) for debt in debts)
    return [f"{n} {state}, {what}: {why}" for (state, what, why), n in counts.most_common()]


def _first_or_all(lines: list[str], full: bool) -> list[str]:
    if full or not lines:
        return lines
    more = f" (and {len(lines) - 1} more; see -v)" if len(lines) > 1 else ""
    return [one_line(lines[0]) + more]
