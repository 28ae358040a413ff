import click

from conformance.run.releases.cache import cache_folder, remove
from conformance.run.releases.interpreters import release_number, remove_release


@click.command("clean")
@click.argument("releases", nargs=-1)
def command(releases: tuple[str, ...]) -> None:
    """Remove the environments that were built for RELEASES of torch, or all of them."""
    numbers = [release_number(release) for release in releases]
    removed = (
        [path for number in numbers for path in remove_release(number)] if numbers else remove()
    )
    for path in removed:
        click.echo(f"removed {path}")
    if not removed:
        click.echo(f"nothing to remove in {cache_folder()}")
