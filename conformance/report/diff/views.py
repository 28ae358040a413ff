"""A diff for the terminal, as Markdown and as JSON."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from conformance.data.files import write_atomically
from conformance.data.results import Environment
from conformance.report.diff.reports import Change, Diff
from conformance.report.fixes import tally_text
from conformance.report.markdown import escape
from conformance.report.terminal import make_console, say
from conformance.report.wording import format_count, join_names

_HARMLESS_SHOWN = 15


def output_diff(diff: Diff, json: Path | None = None, markdown: Path | None = None) -> None:
    """Print the diff, and write it to the files that are given."""
    print_diff(diff)
    if json:
        write_atomically(json, msgspec.json.encode(diff) + b"\n")
    if markdown:
        write_atomically(markdown, to_markdown(diff))


def print_diff(diff: Diff) -> None:
    console = make_console()
    say(console, _title(diff), "bold")
    for heading, style, changes, hidden in _sections(diff):
        say(console, f"\n{heading}", style)
        for change in changes:
            say(console, f"  {_line(change)}")
            say(console, f"      {_where(change)}", "dim")
        if hidden:
            say(console, f"  {hidden}")
    say(console, f"\n{_totals(diff)}", "bold red" if diff.regressions else "bold green")


def to_markdown(diff: Diff) -> str:
    lines = [f"## {_title(diff)}", "", f"**{_totals(diff)}**"]
    for heading, _, changes, hidden in _sections(diff):
        lines += ["", f"### {heading}", ""]
        lines += (f"- {escape(_line(change))}<br>{escape(_where(change))}" for change in changes)
        lines += [f"- {hidden}"] if hidden else []
    return "\n".join(lines) + "\n"


def _totals(diff: Diff) -> str:
    partial = len(_partial_fixes(diff))
    counts = [
        format_count(len(diff.regressions), "regression"),
        format_count(len(diff.fixes) - partial, "fix"),
        *([format_count(partial, "partial fix")] if partial else []),
        format_count(len(diff.harmless), "harmless change"),
    ]
    return f"{', '.join(counts)}; {format_count(diff.compared, 'cell')} compared"


def _title(diff: Diff) -> str:
    def name(environment: Environment) -> str:
        return f"torch {environment.torch_text} ({environment.device_text})"

    return f"From {name(diff.old)} to {name(diff.new)}"


def _sections(diff: Diff) -> Iterator[tuple[str, str, tuple[Change, ...], str]]:
    """Yield each section's heading, style and changes, and a line that counts those left out."""
    for heading, style, changes, limit in (
        ("Regressions", "bold red", diff.regressions, None),
        ("Fixes", "bold green", tuple(fix for fix in diff.fixes if not fix.remains_in), None),
        ("Partial fixes", "bold yellow", _partial_fixes(diff), None),
        ("Harmless changes", "bold", diff.harmless, _HARMLESS_SHOWN),
        ("Checked on neither side", "bold yellow", diff.unchecked, None),
    ):
        hidden = len(changes) - len(changes[:limit])
        if changes:
            yield heading, style, changes[:limit], f"and {hidden} more" if hidden else ""


def _line(change: Change) -> str:
    known = f" [known: {change.known}]" if change.known else ""
    extent = format_count(len(change.cells), "cell")
    if change.fixed_in or change.remains_in:
        extent = tally_text(len(change.fixed_in), len(change.remains_in))
    return f"{change.summary}{known} ({extent})"


def _where(change: Change) -> str:
    source = change.example and change.example.source
    first = f"; first at `{source}`" if source else ""
    remains = f"; remains in {join_names(change.remains_in)}" if change.remains_in else ""
    return join_names(change.cells) + first + remains


def _partial_fixes(diff: Diff) -> tuple[Change, ...]:
    return tuple(fix for fix in diff.fixes if fix.remains_in)
