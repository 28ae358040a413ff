"""What the tools share: this checkout's paths, reporting bad input, and regenerating a page."""

from pathlib import Path

import click

from conformance.baselines.snapshots.environments import (
    ENVIRONMENTS_FILE,
    RecordedReleases,
    read_recorded,
)
from conformance.data.errors import InputError
from conformance.data.files import read_text, write_atomically
from conformance.report.wording import spell_out

CASES = Path("cases")
SNAPSHOTS = Path("snapshots")
REPORTS = Path("reports")


def recorded() -> RecordedReleases:
    found = read_recorded(SNAPSHOTS)
    if found is None:
        raise InputError(f"no {SNAPSHOTS / ENVIRONMENTS_FILE}: run this from the repository root")
    return found


def run(command: click.Command) -> None:
    try:
        command()
    except InputError as error:
        click.echo(f"error: {spell_out(str(error))}", err=True)
        raise SystemExit(2) from None


def regenerate(page: Path, tool: str, text: str, *, check: bool) -> None:
    """Put `text` after the line of the page that names the tool. With `check`, only compare."""
    mark = f"<!-- `python -m {tool}` generates what follows. -->\n"
    written, found, _ = read_text(page).partition(mark)
    if not found:
        raise InputError(f"{page} lacks the line {mark.strip()}")
    rewrite(page, tool, f"{written}{mark}\n{text}", check=check)


def rewrite(page: Path, tool: str, new: str, *, check: bool) -> None:
    """Give the page this text. With `check`, exit if it has another."""
    old = read_text(page)
    if new != old and check:
        raise SystemExit(f"{page} is out of date: run `python -m {tool}`")
    if new != old:
        write_atomically(page, new)
