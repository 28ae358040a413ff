from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from conformance.baselines.selection import resolve
from conformance.commands import _shared as shared
from conformance.commands._cases import default_cases
from conformance.data.options import Limits, RunOptions
from conformance.report.diff.reports import defect_progress, diff_reports
from conformance.report.diff.views import output_diff
from conformance.report.fixes import tally_text
from conformance.run.releases.interpreters import announce_installs, check_torch
from conformance.run.releases.other_torch import report_on


@click.command("compare")
@click.argument("old")
@click.argument("new")
@click.argument("paths", nargs=-1, type=shared.PATH)
@shared.pipeline_option
@shared.device_option
@shared.keyword_option
@shared.defect_option
@shared.workers_option
@shared.timeout_option
@click.option("--json", type=shared.DIFF_JSON, help="Write the differences as JSON.")
@click.option("--markdown", type=shared.DIFF_MARKDOWN, help="Write the differences as Markdown.")
def command(
    old: str,
    new: str,
    paths: tuple[Path, ...],
    timeout: float,
    json: Path | None,
    markdown: Path | None,
    **given: Any,
) -> None:
    """Run cases on two builds of torch and compare them. Exits 1 if NEW has a regression.

    OLD and NEW are releases, such as 2.13.0, Python interpreters that have torch, or built
    checkouts of torch.
    """
    options = RunOptions(paths or (default_cases(),), limits=Limits(timeout), **given)
    # Installing a release takes minutes, so all that can be refused is refused first.
    resolve(replace(options, no_snapshots=True))
    check_torch(old)
    check_torch(new)
    announce_installs([old, new], options.device)
    before = report_on(old, options)
    after = report_on(new, replace(options, defect=None), before if options.defect else None)
    diff = diff_reports(before, after)
    output_diff(diff, json, markdown)
    if defect := options.defect:
        fixed, remaining = defect_progress(defect, before, after)
        click.echo(f"{defect}: {tally_text(len(fixed), len(remaining))}")
    raise SystemExit(1 if diff.regressions else 0)
