from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.commands._cases import default_cases
from conformance.records.selection import resolve
from conformance.releases.interpreters import check_torch
from conformance.releases.other_torch import Selection, report_on
from conformance.report.diff.reports import diff_reports
from conformance.report.diff.views import output_diff
from conformance.spec.options import RunOptions


@click.command("compare")
@click.argument("old")
@click.argument("new")
@click.argument("paths", nargs=-1, type=shared.PATH)
@shared.pipeline_option
@shared.device_option
@click.option("-k", "keyword", default="", metavar="EXPR", help="Select by id, pipeline or tag.")
@click.option("-n", "workers", type=click.IntRange(min=0), help="Workers; one per core by default.")
@shared.timeout_option
@click.option("--json", type=shared.DIFF_JSON, help="Write the differences as JSON.")
@click.option("--markdown", type=shared.DIFF_MARKDOWN, help="Write the differences as Markdown.")
def command(
    old: str,
    new: str,
    paths: tuple[Path, ...],
    pipelines: tuple[str, ...],
    device: str,
    keyword: str,
    workers: int | None,
    timeout: float,
    json: Path | None,
    markdown: Path | None,
) -> None:
    """Run cases on two builds of torch, and diff. Exits 1 if NEW has a regression.

    OLD and NEW are releases, such as 2.13.0, or Python interpreters that have torch.
    """
    paths = paths or (default_cases(),)
    # Installing a release takes minutes, so all that can be refused is refused first.
    resolve(RunOptions(paths, pipelines=pipelines, no_snapshots=True))
    check_torch(old)
    check_torch(new)
    options = ["-k", keyword, f"--timeout={timeout}"]
    if workers is not None:
        options.append(f"-n{workers}")
    selection = Selection(paths, pipelines, device, options)
    diff = diff_reports(report_on(old, selection), report_on(new, selection))
    output_diff(diff, json, markdown)
    raise SystemExit(1 if diff.regressions else 0)
