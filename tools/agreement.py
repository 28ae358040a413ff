"""Whether cells come to the same in a reused process as each in a process of its own."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from conformance.basics.errors import InputError
from conformance.data.results import Report
from conformance.execution.reuse.differences import differences
from conformance.report.json_file import read_report

_REPORT = click.Path(exists=True, dir_okay=False, path_type=Path)


def disagreements(reused: Report, isolated: Report) -> Iterator[str]:
    first, second = ({(c.case, c.pipeline): c for c in each.cells} for each in (reused, isolated))
    for case, pipeline in first | second:
        one, other = first.get((case, pipeline)), second.get((case, pipeline))
        if one is None or other is None:
            yield f"{case}[{pipeline}]: only in the {'reused' if one else 'isolated'} run"
        elif one.remark:  # the run has put the fresh verdict in its place
            yield f"{case}[{pipeline}]: {one.remark}"
        elif fields := differences(one, other):
            yield f"{case}[{pipeline}]: differs in its {', '.join(fields)}"


def _report(given: Path | None, *arguments: str) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        path = given or Path(folder, "run.json")
        if not given:
            command = [sys.executable, "-m", "conformance", "run", *arguments, "--json", str(path)]
            subprocess.run(command, check=False)  # a red cell can agree too
        try:
            report = read_report(path)
        except InputError as error:
            raise click.UsageError(str(error)) from None
    if report.partial or not report.cells:
        raise click.UsageError(f"{given or 'the run'} is partial or empty, and shows nothing")
    return report


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--reused", type=_REPORT, help="The JSON report of a run, in place of making one.")
@click.option("--isolated", type=_REPORT, help="The same, of a run with --isolate.")
@click.argument("arguments", nargs=-1)
def main(reused: Path | None, isolated: Path | None, arguments: tuple[str, ...]) -> None:
    """Run the cells both ways, and compare each. ARGUMENTS go to `conformance run`."""
    reports = _report(reused, *arguments), _report(isolated, *arguments, "--isolate")
    if found := list(disagreements(*reports)):
        raise SystemExit("\n".join(found))
    click.echo(f"all {len(reports[0].cells)} cells agree, reused and isolated")


if __name__ == "__main__":
    main()
