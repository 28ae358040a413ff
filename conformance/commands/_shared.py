"""The options that several subcommands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from conformance.report.outputs import FORMATS
from conformance.spec.limits import Limits

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)

pipeline_option = click.option(
    "--pipeline", "pipelines", metavar="NAME", multiple=True, help="Only this pipeline; repeatable."
)
backend_option = click.option(
    "--backend",
    "backends",
    metavar="NAME",
    multiple=True,
    help="Check this registered torch.compile backend; repeatable.",
)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=Limits().seconds,
    show_default=True,
    metavar="SECONDS",
    help="The time allowed for one cell.",
)
memory_option = click.option(
    "--memory", type=click.IntRange(min=1), metavar="MB", help="The memory allowed for one cell."
)


def output_options(function: F) -> F:
    """`--json FILE` and the like. Each arrives as a keyword argument of its own name."""
    for name, (what, _) in reversed(FORMATS.items()):
        function = click.option(f"--{name}", type=FILE, help=f"Write {what}.")(function)
    return function
