"""Record torch's newest release, and compare a nightly with it. A workflow runs this weekly."""

import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.data.errors import InputError
from conformance.data.files import write_with_backup, write_without_loss
from conformance.data.options import RunOptions
from conformance.data.results import Report
from conformance.report.diff.reports import diff_reports
from conformance.report.diff.views import print_diff, to_markdown
from conformance.report.json_file import to_json
from conformance.report.markdown import escape
from conformance.run.releases.cache import uv
from conformance.run.releases.other_torch import report_on
from conformance.run.releases.recording import SuiteUpdater
from tools.docs import known_defects
from tools.project import CASES, REPORTS, run

SUMMARY = REPORTS / "upstream.md"
_LONGEST_SUMMARY = 60_000  # GitHub refuses the body of a pull request past 65,536 characters


def newest_release() -> str:
    with tempfile.TemporaryDirectory() as folder:
        wanted = Path(folder, "requirements.in")
        wanted.write_text("torch\n")
        options = ("--no-deps", "--refresh-package=torch", f"--python={sys.executable}")
        pinned = uv("pip", "compile", *options, wanted, purpose="find torch's newest release")
    match = re.search(r"^torch==(\d+\.\d+\.\d+)", pinned, re.MULTILINE)
    if match is None:
        raise InputError(f"uv named no release of torch:\n{pinned}")
    return match[1]


def nightly_summary(release: Report, python: str, options: RunOptions) -> str:
    """Describe how the nightly differs from the release, or why it did not run."""
    try:
        report = report_on(python, options)
        write_without_loss(REPORTS / "nightly.json", to_json(report))
        diff = diff_reports(release, report)
    except InputError as error:
        click.echo(f"the nightly did not run: {error}", err=True)
        return f"## The nightly did not run\n\n{escape(str(error))}\n"
    print_diff(diff)
    return to_markdown(diff)


def join_sections(sections: Sequence[str]) -> str:
    """Join the sections, each cut at a line's end to its share of a pull request's length."""
    share = _LONGEST_SUMMARY // len(sections)
    note = "\n\nCut short: the reports of the run hold the rest.\n"
    return "\n".join(
        text if len(text) <= share else text[:share].rpartition("\n")[0] + note for text in sections
    )


@click.command()
@click.argument("paths", nargs=-1, type=shared.PATH)
@shared.pipeline_option
@click.option("--release", metavar="VERSION", help="In place of the newest on the package index.")
@click.option("--nightly", metavar="PYTHON", help="An interpreter that has a nightly torch.")
def main(
    paths: tuple[Path, ...], pipelines: tuple[str, ...], release: str | None, nightly: str | None
) -> None:
    """Write regressions and refused cells to reports/upstream.md. They do not fail the command."""
    options = RunOptions(paths or (CASES,), pipelines=pipelines)
    recording = SuiteUpdater(options).update(release or newest_release())
    known_defects.write_page()
    sections = [nightly_summary(recording.report, nightly, options)] if nightly else []
    write_with_backup(SUMMARY, join_sections([recording.markdown, *sections]))
    click.echo(f"the summary is in {SUMMARY}")


if __name__ == "__main__":
    run(main)
