from pathlib import Path

import click

from conformance.baselines.pruning import change_releases, stored_releases
from conformance.baselines.snapshots.environments import require_recorded
from conformance.baselines.suite import locate
from conformance.commands import _shared as shared
from conformance.commands._cases import CASES
from conformance.data.errors import InputError


@click.command("releases")
@click.argument("path", type=shared.PATH, default=CASES)
@click.option(
    "--default",
    metavar="RELEASE",
    help="Store this release's snapshots in full, and the others as diffs against them.",
)
@click.option(
    "--retire",
    multiple=True,
    metavar="RELEASE",
    help="Delete this release's snapshots; repeatable.",
)
@click.option(
    "--device", type=click.Choice(["cpu", "cuda", "simulated"]), help="Only on this device."
)
@shared.snapshots_option
def command(
    path: Path,
    default: str | None,
    retire: tuple[str, ...],
    device: str | None,
    snapshots: Path | None,
) -> None:
    """List the recorded releases of torch, retire some, or change the default.

    It takes the suite that PATH is in, by default cases/ here, and runs no case. Every release that
    stays keeps its snapshots.
    """
    folder = snapshots or locate(path)[1].snapshots
    if folder is None:
        raise InputError(f"{path} has no snapshots; name a folder with --snapshots")
    if default or retire:
        change_releases(folder, retire=retire, default=default, device=device)
    for retired in retire:
        click.echo(f"retired {retired}, and deleted its snapshots", err=True)
    base = require_recorded(folder).base
    for key, release in stored_releases(folder).items():
        if device in (None, key.device):
            name = release or f"{key.minor_text} (recorded in part)"
            click.echo(f"{key.device} {name}{' (default)' if key == base else ''}")
