"""The `conformance` command. Only the subcommands that run cases import torch."""

import importlib
import io
import sys
from pathlib import Path
from typing import Any

import click

from conformance.basics.errors import InputError
from conformance.report.wording import literal

_COMMANDS = Path(__file__).parent / "commands"


class _Commands(click.Group):
    """Finds the subcommands by their file names, and imports only the one that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(path.stem for path in _COMMANDS.glob("[!_]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"conformance.commands.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a case's text may not fit its encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"error: {literal(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fx-conformance")
def main() -> None:
    """Check that FX node metadata stays true through PyTorch's compilers.

    Exit status: 0 if all is well, 1 if a cell failed or broke, 2 for bad input or if no cell ran.
    """
