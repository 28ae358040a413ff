"""The summary for a terminal."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from conformance.data.results import Report, exit_status
from conformance.report.summary import Section, summarize
from conformance.report.tables import Table
from conformance.report.wording import LOG_WIDTH, flatten, format_totals, indent, spell_out, wrap

# By a cell's status, and by a section's kind.
_STYLES = {
    "passed": "green",
    "known": "yellow",
    "unsupported": "dim",
    "failed": "bold red",
    "error": "bold magenta",
    "alert": "bold red",
    "news": "bold",
    "cause": "bold red",
}


def make_console(*, stderr: bool = False) -> Console:
    """Return a console that reads no text as markup, and is wide when it writes to a log."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    width = None if stream.isatty() else LOG_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width, stderr=stderr)


def say(console: Console, text: str, style: str | None = None) -> None:
    """Print text without wrapping it, and with its control characters spelled out."""
    console.print(spell_out(text), style=style, soft_wrap=True)


def say_wrapped(console: Console, lines: Iterable[str], style: str | None = None) -> None:
    say(console, wrap(spell_out("\n".join(lines)), console.width), style)


def print_table(console: Console, table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in table.header:
        drawn.add_column(flatten(name), overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(flatten(text), _STYLES.get(text, "")) for text in row))
    say(console, f"\n{table.title}", "bold")
    console.print(drawn)


def print_report(console: Console, report: Report, *, verbose: bool = False) -> None:
    """Print the report's summary and its totals; with `verbose`, every detail and the tables."""
    print_sections(console, summarize(report), verbose=verbose)
    say(console, format_totals(report), "bold red" if exit_status(report) else "bold green")


def print_sections(console: Console, sections: Sequence[Section], *, verbose: bool) -> None:
    for section in sections:
        if section.table and verbose:
            print_table(console, section.table)
        elif not section.table:
            say_wrapped(console, section.heading, _STYLES.get(section.kind))
            if lines := section.list_lines(verbose):
                say_wrapped(console, indent(lines))
        if section.kind != "fact" and (verbose or not section.table):
            console.print()
    if not verbose and any(section.more for section in sections):
        say(console, "Add -v for details.", "dim")
