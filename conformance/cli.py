"""The `conformance` command. Only the subcommands that run cases import torch."""

import importlib
import io
import sys
from typing import Any

import click

from conformance.data.errors import InputError
from conformance.report.wording import spell_out

# Each subcommand is the `command` of the file with its name in `commands/`.
_COMMANDS_BY_JOB = {
    "Check your own code": ("audit", "watch", "profile"),
    "Run a suite of cases": ("run", "list"),
    "Look into findings": ("show", "reproduce", "report"),
    "Compare releases of torch": ("compare", "diff", "bisect", "on", "clean"),
    "Keep snapshots": ("update", "releases", "prune"),
}


def _import_command(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"conformance.commands.{name}").command
    return command


class _Commands(click.Group):
    """Imports only the subcommand that is run, and lists the subcommands by job in `--help`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _COMMANDS_BY_JOB.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _import_command(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for job, names in _COMMANDS_BY_JOB.items():
            rows = [
                (name.ljust(width), _import_command(name).get_short_help_str(limit=200))
                for name in names
            ]
            with formatter.section(job):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a case's text may not fit its encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"error: {spell_out(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fx-conformance")
def main() -> None:
    """Check that FX node metadata stays true through PyTorch's compilers.

    Exit status: 0 if all is well, 1 if a cell failed or broke, 2 for bad input or if no cell ran.
    """
