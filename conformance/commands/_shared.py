"""The options that several subcommands take."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from conformance.data.errors import InputError
from conformance.data.files import is_stream
from conformance.data.options import Limits
from conformance.report import file_kinds
from conformance.report.outputs import FORMATS
from conformance.report.wording import spell_out

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)


class Output(click.Path):
    """The type of an option that names a file to write.

    It refuses an existing file of another kind, and a file that another option names too.
    """

    def __init__(self, kind: file_kinds.Kind) -> None:
        super().__init__(path_type=Path, dir_okay=False, readable=False)
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        try:
            file_kinds.require_replaceable(path, self._kind)
        except InputError as error:
            self.fail(spell_out(str(error)), param, ctx)
        if ctx and param and not is_stream(path):
            first = ctx.meta.setdefault(__name__, {}).setdefault(os.path.realpath(path), param)
            if first is not param:
                self.fail(spell_out(f"{first.opts[0]} names {path} too"), param, ctx)
        return path


DIFF_JSON = Output(file_kinds.DIFF_JSON)
DIFF_MARKDOWN = Output(file_kinds.DIFF_MARKDOWN)
SCRIPT = Output(file_kinds.SCRIPT)
UPDATE_SUMMARY = Output(file_kinds.UPDATE)

pipeline_option = click.option(
    "--pipeline",
    "pipelines",
    metavar="NAME",
    multiple=True,
    help="Run only this pipeline; repeatable.",
)
keyword_option = click.option(
    "-k",
    "keyword",
    default="",
    metavar="EXPR",
    help="Select cells by case id, pipeline or tag, as pytest -k does.",
)
defect_option = click.option(
    "--defect", metavar="SLUG", help="Run only the cells that show this known defect."
)
workers_option = click.option(
    "-n",
    "workers",
    type=click.IntRange(min=0),
    help="The number of workers; one per core by default.",
)
snapshots_option = click.option("--snapshots", type=FOLDER, help="The folder of snapshots.")
root_option = click.option("--root", type=FOLDER, help="The folder that case ids are relative to.")
accept_option = click.option(
    "--accept", is_flag=True, help="Add the new findings to the suite's known_defects.toml."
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
    help="The time limit for one model in one pipeline.",
)
memory_option = click.option(
    "--memory",
    type=click.IntRange(min=1),
    metavar="MB",
    help="The memory limit for one model in one pipeline.",
)
strict_option = click.option("--strict", is_flag=True, help="Fail on known defects too.")
only_option = click.option(
    "--only",
    multiple=True,
    metavar="FIELD[,FIELD...]",
    callback=lambda _context, _option, given: [
        name.strip() for names in given for name in names.split(",")
    ],
    help="Of the metadata, fail only on these rules or node.meta keys, even if a known defect of "
    "torch is the cause.",
)
finding_option = partial(
    click.option, "--finding", "number", type=click.IntRange(min=1), metavar="N"
)
boundary_option = click.option(
    "--boundary",
    multiple=True,
    metavar="KEY",
    help="Fail if one node or kernel merges calls that have different values of this annotation.",
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print the details that the summary leaves out."
)
known_option = click.option(
    "--known",
    type=FILE,
    help="A TOML file of findings that you accept, in addition to torch's known defects.",
)


def output_options(function: F) -> F:
    """Add `--json FILE` and the like. Each arrives as a keyword argument of its own name."""
    for name, (what, _, kind) in reversed(FORMATS.items()):
        function = click.option(f"--{name}", type=Output(kind), help=f"Write {what}.")(function)
    return function
