"""The closing summary of a run, for a terminal."""

import io
import sys
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from conformance.data.results import Cell, Report
from conformance.report.tables import (
    Table,
    coverage_text,
    exemptions,
    field_table,
    status_table,
    unseen_lines,
)
from conformance.report.wording import (
    failure_text,
    findings_text,
    known_slugs,
    literal,
    one_line,
    totals,
)

_STYLES = {
    "passed": "green",
    "known": "yellow",
    "unsupported": "dim",
    "failed": "bold red",
    "error": "bold magenta",
}


def make_console() -> Console:
    """Users' text is never markup, and a log file never gets a table squeezed to 80 columns."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, emoji=False, highlight=False, width=width)


def say(console: Console, text: str, style: str | None = None) -> None:
    console.print(literal(text), style=style, soft_wrap=True)


def print_table(console: Console, table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in table.header:
        drawn.add_column(one_line(name), overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(one_line(each), _STYLES.get(each, "")) for each in row))
    say(console, f"\n{table.title}", "bold")
    console.print(drawn)


def print_report(console: Console, report: Report, *, failures: bool = True) -> None:
    if failures:
        _print_failures(console, [cell for cell in report.cells if cell.status.is_bad])
    _print_drift(console, report)
    if report.cells:
        print_table(console, status_table(report))
    if any(cell.coverage for cell in report.cells):
        print_table(console, field_table(report))
        say(console, f"\n{coverage_text(report)}")
        for reason, count in exemptions(report).most_common():
            say(console, f"  {count} fields exempt: {reason}")
    if unseen := unseen_lines(report):
        say(console, "\nNot wholly captured", "bold")
        say(console, _indented(unseen))
    _print_reasons(console, report)
    bad = any(cell.status.is_bad for cell in report.cells)
    say(console, f"\n{totals(report)}", "bold red" if bad or report.partial else "bold green")


def _print_failures(console: Console, cells: list[Cell]) -> None:
    earlier: dict[tuple[str, str | None], Cell] = {}
    for cell in cells:
        say(console, f"\n{cell.status.upper()} {cell.case} [{cell.pipeline}]", _STYLES[cell.status])
        first = earlier.setdefault((cell.case, cell.reason), cell) if cell.reason else cell
        text = (
            failure_text(cell) if first is cell else f"as in {first.pipeline}\nrerun: {cell.rerun}"
        )
        say(console, _indented(text.splitlines()))


def _print_drift(console: Console, report: Report) -> None:
    for cell in (each for each in report.cells if each.drift):
        say(console, f"\nDRIFT {cell.case} [{cell.pipeline}], in an unrecorded environment", "cyan")
        say(console, _indented(findings_text(cell.drift)[:20]))


def _print_reasons(console: Console, report: Report) -> None:
    known = Counter(slug for cell in report.cells for slug in known_slugs(cell))
    if known:
        say(console, "\nKnown torch defects", "bold")
    for slug, count in sorted(known.items()):
        say(console, f"  {slug} ({_cells(count)}): {report.defects.get(slug, '')}")
    skipped = Counter(cell.reason for cell in report.cells if cell.status == "unsupported")
    for reason, count in skipped.items():
        say(console, f"Unsupported ({_cells(count)}): {reason}")
    for note in report.notes:
        say(console, f"Note: {note}")
    for cell in (each for each in report.cells if each.remark):
        say(console, f"Note on {cell.case} [{cell.pipeline}]: {cell.remark}")


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"


def _indented(lines: list[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)
