"""Saying what an update did to the snapshots, in the terminal and as Markdown."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from conformance.baselines.snapshots.formats import in_common_format
from conformance.baselines.snapshots.update import NOT_LISTED, Update
from conformance.data.results import Cell, Report
from conformance.report.markdown import escape
from conformance.report.problems import describe_failure
from conformance.report.terminal import make_console, say
from conformance.report.wording import indent, join_names

OldTexts = Mapping[tuple[str, str], str | None]  # by case and pipeline

_SHOWN = 20


def summarise(report: Report, update: Update, before: OldTexts, drafts: Path | None) -> str:
    """Print what was written and what was refused, and return the same as Markdown."""
    console = make_console()
    title = f"Snapshots of torch {report.environment.torch} ({report.environment.device_text})"
    changes = [*_changes(update.written, before)]
    closing = [*_closing(report, update, drafts)]
    say(console, f"\n{title}", "bold")
    say(console, "\n".join(indent(changes or ["no change"])))
    for cell in update.refused[:_SHOWN]:
        say(console, f"\nREFUSED {cell_name(cell)}", "bold red")
        say(console, "\n".join(indent(describe_failure(cell).splitlines())))
    say(console, "\n" + "\n".join(closing), "bold red" if update.refused else "bold green")

    refusals = [f"refused: {cell_name(cell)}" for cell in update.refused[:_SHOWN]]
    items = [*map(escape, changes + refusals), *closing]
    return "\n".join([f"## {title}", "", *(f"- {item}" for item in items), ""])


def cell_name(cell: Cell) -> str:
    return f"{cell.case} [{cell.pipeline}]"


def _changes(written: tuple[Cell, ...], before: OldTexts) -> Iterator[str]:
    """Describe the changed snapshots, with one line for all that begin to differ alike."""
    groups = defaultdict(list)
    for cell in written:
        old = before[cell.case, cell.pipeline]
        groups["new" if old is None else _change(old, cell.snapshot or "")].append(cell_name(cell))
    for what, names in sorted(groups.items(), key=lambda group: -len(group[1]))[:_SHOWN]:
        yield f"{join_names(names)}: {what}"
    if len(groups) > _SHOWN:
        yield f"and {len(groups) - _SHOWN} more changes, which `git diff` shows"


def _change(old: str, new: str) -> str:
    """Describe the first rows that differ."""
    was, now = map(str.splitlines, in_common_format(old, new))
    for tag, i, j, k, end in difflib.SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        if tag != "equal":
            sides = (("-", was[i:j]), ("+", now[k:end]))
            return "  ".join(f"{sign} {lines[0].strip()}" for sign, lines in sides if lines)
    return "another format"


def _closing(report: Report, update: Update, drafts: Path | None) -> Iterator[str]:
    written, refused = len(update.written), len(update.refused)
    yield f"{written} written, {len(report.cells) - written - refused} unchanged, {refused} refused"
    if drafts:
        yield f"entries for the new findings are drafted in {drafts}; or pass --accept"
    if update.recorded_environment:
        yield "added to the recorded releases"
    elif not update.is_listed:
        yield NOT_LISTED
