"""What the scripts that follow torch's releases share: this checkout, and how they end."""

from pathlib import Path

import click

from conformance.basics.errors import InputError
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE, Recorded, read_recorded
from conformance.report.wording import literal

CASES = Path("cases")
SNAPSHOTS = Path("snapshots")
REPORTS = Path("reports")

# Supported, but without snapshots.
EARLIER_RELEASES = ("2.9.1", "2.10.0")


def recorded() -> Recorded:
    found = read_recorded(SNAPSHOTS)
    if found is None:
        raise InputError(f"no {SNAPSHOTS / ENVIRONMENTS_FILE}: run this from the repository root")
    return found


def run(command: click.Command) -> None:
    try:
        command()
    except InputError as error:
        click.echo(f"error: {literal(str(error))}", err=True)
        raise SystemExit(2) from None
