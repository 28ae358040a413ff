from pathlib import Path

import click

from conformance.basics.errors import InputError
from conformance.commands import _shared as shared
from conformance.execution.runner import Runner
from conformance.records.options import RunOptions
from conformance.records.suite import default_cases
from conformance.report.terminal import make_console, say
from conformance.spec.limits import Limits


@click.command("list")
@click.argument("paths", nargs=-1, type=shared.PATH)
def command(paths: tuple[Path, ...]) -> None:
    """List cases, with what each pins and its pipelines."""
    files = RunOptions(paths or (default_cases(),)).files()
    if not files:
        raise InputError(f"no case files in {', '.join(map(str, paths or ['cases']))}")
    console, errors = make_console(), []
    describe = Runner("cpu", Limits()).describer(files)
    for file, suite in files.items():
        description = describe(file)
        if description.error:
            errors.append(description.error)
            continue
        say(console, f"{suite.case_id(file)}  [{', '.join(description.pipelines)}]", "bold")
        if description.summary:
            say(console, f"    {description.summary}")
    if errors:
        raise InputError("\n".join(errors))
