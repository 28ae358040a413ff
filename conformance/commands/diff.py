from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.report.diff.reports import diff_reports
from conformance.report.diff.views import output_diff
from conformance.report.json_file import read_report


@click.command("diff")
@click.argument("old", type=shared.FILE)
@click.argument("new", type=shared.FILE)
@click.option("--json", type=shared.DIFF_JSON, help="Write the differences as JSON.")
@click.option("--markdown", type=shared.DIFF_MARKDOWN, help="Write the differences as Markdown.")
def command(old: Path, new: Path, json: Path | None, markdown: Path | None) -> None:
    """Say what changed between two JSON reports. Exits 1 if NEW has a regression."""
    diff = diff_reports(read_report(old), read_report(new))
    output_diff(diff, json, markdown)
    raise SystemExit(1 if diff.regressions else 0)
