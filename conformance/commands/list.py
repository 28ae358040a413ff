from pathlib import Path

import click

from conformance.baselines.selection import select_cases
from conformance.baselines.suite import locate
from conformance.commands import _shared as shared
from conformance.commands._cases import default_cases
from conformance.data.errors import InputError
from conformance.data.options import Limits
from conformance.report.terminal import make_console, say
from conformance.run.devices import require_posix
from conformance.run.runner import Runner


@click.command("list")
@click.argument("paths", nargs=-1, type=shared.PATH)
def command(paths: tuple[Path, ...]) -> None:
    """List the cases, each with its description and its pipelines."""
    require_posix()
    paths = paths or (default_cases(),)
    cases = {case.file: case for path in paths for case in select_cases(*locate(path))}
    if not cases:
        raise InputError(f"no case files in {', '.join(map(str, paths))}")
    console, errors = make_console(), []
    describe = Runner("cpu", Limits()).describer(cases)
    for file, case in cases.items():
        description = describe(file)
        if description.error:
            errors.append(description.error)
            continue
        say(console, f"{case.id}  [{', '.join(description.pipelines)}]", "bold")
        if description.summary:
            say(console, f"    {description.summary}")
    if errors:
        raise InputError("\n".join(errors))
