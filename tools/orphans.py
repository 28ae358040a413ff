"""List the snapshots that no cell reads, or delete them."""

import click

from conformance.records.orphans import find_orphans, prune
from conformance.records.suite import Suite
from tools.project import CASES, SNAPSHOTS, run


@click.command()
@click.option("--prune", "delete", is_flag=True, help="Delete them.")
def main(delete: bool) -> None:
    """Exits 1 if there are orphans and they are not deleted."""
    orphans = find_orphans(Suite.around(CASES), SNAPSHOTS)
    for path, reason in orphans.items():
        click.echo(f"{path}: {reason}")
    if delete:
        prune(orphans, SNAPSHOTS)
        click.echo(f"{len(orphans)} orphans deleted")
    elif orphans:
        raise SystemExit(f"{len(orphans)} orphans: `nox -s prune` deletes them")


if __name__ == "__main__":
    run(main)
