"""Run `conformance run` on one torch release, or in one interpreter."""

import click

from conformance.releases.other_torch import run_on
from tools.project import run


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("torch")
@click.argument("arguments", nargs=-1)
def main(torch: str, arguments: tuple[str, ...]) -> None:
    """Run `conformance run ARGUMENTS` on TORCH."""
    raise SystemExit(run_on(torch, arguments))


if __name__ == "__main__":
    run(main)
