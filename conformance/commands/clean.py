import click

from conformance.run.releases.cache import cache_folder, remove
from conformance.run.releases.interpreters import full_number


@click.command("clean")
@click.argument("releases", nargs=-1)
def command(releases: tuple[str, ...]) -> None:
    """Remove the environments that were built for RELEASES of torch, or all of them."""
    patterns = [f"torch-{full_number(release)}-*" for release in releases] or ["*"]
    removed = [path for pattern in patterns for path in remove(pattern)]
    for path in removed:
        click.echo(f"removed {path}")
    if not removed:
        click.echo(f"nothing to remove in {cache_folder()}")
