from pathlib import Path

import click

from conformance.baselines.pruning import find_orphans, prune
from conformance.baselines.suite import Suite, locate
from conformance.commands import _shared as shared
from conformance.commands._cases import CASES
from conformance.data.errors import InputError
from conformance.report.wording import spell_out


@click.command("prune")
@click.argument("path", type=shared.PATH, default=CASES)
@shared.snapshots_option
@shared.root_option
@click.option(
    "--check", is_flag=True, help="Delete nothing; exit 1 if there is something to delete."
)
def command(path: Path, snapshots: Path | None, root: Path | None, check: bool) -> None:
    """Delete the snapshots whose case or pipeline is gone.

    It takes the whole suite that PATH is in, by default cases/ here, and runs no case. A release's
    snapshots go with `releases --retire`.
    """
    _, suite = locate(path, root)
    folder = snapshots or suite.snapshots
    if folder is None:
        raise InputError(f"{suite.root} has no snapshots; name a folder with --snapshots")
    orphans = find_orphans(suite, folder)
    if orphans and snapshots:
        _require_own(suite, snapshots)
    for file, reason in orphans.items():
        click.echo(spell_out(f"{file}: {reason}"))
    if not check:
        prune(orphans, folder)
        click.echo(f"{len(orphans)} orphans deleted")
    elif orphans:
        click.echo(f"{len(orphans)} orphans: `conformance prune` deletes them", err=True)
        raise SystemExit(1)


def _require_own(suite: Suite, folder: Path) -> None:
    """Raise unless the folder has snapshots of this suite.

    Against another suite or root, every snapshot would look like an orphan.
    """
    if not any((folder / suite.case_id(file)).is_dir() for file in suite.files()):
        raise InputError(f"{folder} has snapshots of no case in {suite.root}; nothing was deleted")
