"""The closing summary of a run, for a terminal."""

import io
import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from conformance.data.results import Report, exit_status
from conformance.report.fixes import fix_lines, regression_lines
from conformance.report.problems import new_totals, problem_entries, wrong_number_lines
from conformance.report.summary import (
    coverage_lines,
    declined_lines,
    drift_lines,
    known_lines,
    note_lines,
)
from conformance.report.tables import Table, field_table, status_table
from conformance.report.wording import indented, literal, one_line, totals

_STYLES = {
    "passed": "green",
    "known": "yellow",
    "unsupported": "dim",
    "failed": "bold red",
    "error": "bold magenta",
}


def make_console() -> Console:
    """Return a console that reads no text as markup, and is wide when it writes to a log."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, emoji=False, highlight=False, width=width)


def say(console: Console, text: str, style: str | None = None) -> None:
    """Print text without wrapping it, and with its control characters spelled out."""
    console.print(literal(text), style=style, soft_wrap=True)


def print_table(console: Console, table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in table.header:
        drawn.add_column(one_line(name), overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(one_line(each), _STYLES.get(each, "")) for each in row))
    say(console, f"\n{table.title}", "bold")
    console.print(drawn)


def print_report(console: Console, report: Report, *, verbose: bool = False) -> None:
    """Print the causes of what is red, then a line on each other topic; all with `verbose`."""
    for line in [*wrong_number_lines(report), *regression_lines(report)]:
        say(console, f"\n{line}", "bold red")
    for line in [*fix_lines(report), *new_totals(report)]:
        say(console, f"\n{line}", "bold")
    for entry in problem_entries(report, verbose=verbose):
        say(console, f"\n{entry.title}", _STYLES[entry.status])
        for line in indented(entry.lines):
            say(console, line)
    if verbose and report.cells:
        print_table(console, status_table(report))
    if verbose and any(cell.coverage for cell in report.cells):
        print_table(console, field_table(report))
    bad = any(cell.status.is_bad for cell in report.cells)
    if bad or verbose:
        console.print()
    for topic_lines in (known_lines, declined_lines, drift_lines, note_lines, coverage_lines):
        for line in topic_lines(report, verbose):
            say(console, line)
    say(console, totals(report), "bold red" if exit_status(report) else "bold green")
