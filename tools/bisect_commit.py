"""Judge one commit of a torch checkout, for `git bisect run`.

Run it by its path: torch has a package named `tools` too, so this file imports none of ours.
"""

import subprocess
import traceback
from pathlib import Path

import click

from conformance.basics.errors import InputError
from conformance.commands import _shared as shared
from conformance.data.results import Report
from conformance.records.selection import resolve
from conformance.releases.other_torch import Selection, report_on
from conformance.report.diff.cells import is_checked
from conformance.report.diff.reports import diff_reports
from conformance.report.diff.views import print_diff
from conformance.report.json_file import read_report
from conformance.report.wording import literal
from conformance.spec.options import RunOptions
from conformance.spec.pipelines import PROBE

# To git, every other status below 128 means "new" too, so a mistake of ours must not give one.
OLD, NEW, SKIP, ABORT = 0, 1, 125, 128


def judge(old: Report, new: Report) -> int:
    if not all(map(is_checked, new.cells)):
        return _skip(next(cell.reason or "" for cell in new.cells if not is_checked(cell)))
    diff = diff_reports(old, new)
    print_diff(diff)
    return NEW if diff.regressions or diff.fixes else OLD


def _skip(reason: str) -> int:
    click.echo(f"skipping this commit: {literal(reason)}", err=True)
    return SKIP


def _baseline(file: Path, case: Path, pipelines: tuple[str, ...]) -> Report:
    """Read the old report, and keep only the cells of this case."""
    run = resolve(RunOptions((case,), pipelines=pipelines, no_snapshots=True))
    report, name = read_report(file), run.cases[0].id
    cells = [cell for cell in report.cells if cell.case == name and is_checked(cell)]
    cells = [cell for cell in cells if not pipelines or cell.pipeline in (*pipelines, PROBE)]
    if not cells:
        raise InputError(f"{file} has no result for {name} {' '.join(pipelines)}")
    return Report(report.format, report.environment, tuple(cells))


@click.command()
@click.argument("python", type=click.Path(exists=True))
@click.argument("old_report", type=shared.FILE)
@click.argument("case", type=shared.FILE)
@shared.pipeline_option
@click.option("--build", metavar="COMMAND", help="A shell command that builds torch, run first.")
def main(
    python: str, old_report: Path, case: Path, pipelines: tuple[str, ...], build: str | None
) -> int:
    """Run CASE in PYTHON. Exits 0 if it is as in OLD_REPORT, 1 if not, 125 if it cannot run."""
    old = _baseline(old_report, case, pipelines)
    if build and subprocess.run(build, shell=True, check=False).returncode:
        return _skip("the build failed")
    names = [cell.pipeline for cell in old.cells]
    try:
        new = report_on(python, Selection([case], names, old.environment.device, ["-n0"]))
    except InputError as error:
        return _skip(str(error))
    return judge(old, new)


def exit_status(arguments: list[str] | None = None) -> int:
    try:
        return int(main(arguments, standalone_mode=False))
    except click.ClickException as error:
        error.show()
    except InputError as error:
        click.echo(f"error: {literal(str(error))}", err=True)
    except Exception:
        traceback.print_exc()
    return ABORT


if __name__ == "__main__":
    raise SystemExit(exit_status())
