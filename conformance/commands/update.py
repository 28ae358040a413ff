from pathlib import Path
from typing import Any

import click

from conformance.commands import _shared as shared
from conformance.commands._cases import own_cases
from conformance.data.errors import InputError
from conformance.data.files import write_atomically
from conformance.data.options import RunOptions
from conformance.report.json_file import read_report
from conformance.run.releases.interpreters import is_release_number
from conformance.run.releases.recording import SuiteUpdater


@click.command("update")
@click.argument("targets", nargs=-1, metavar="[RELEASE]... [PATH]...")
@click.option(
    "--report",
    "files",
    type=shared.FILE,
    multiple=True,
    help="Take the snapshots from this JSON report, and run nothing.",
)
@shared.pipeline_option
@shared.device_option
@shared.keyword_option
@shared.workers_option
@shared.accept_option
@shared.snapshots_option
@click.option("--markdown", type=shared.UPDATE_SUMMARY, help="Write the summary as Markdown.")
def command(
    targets: tuple[str, ...], files: tuple[Path, ...], markdown: Path | None, **given: Any
) -> None:
    """Record the snapshots of RELEASES of torch, or of all recorded ones, and say what changed.

    Each release is installed if need be. The cases are PATHS, else cases/ here. Exits 1 if a cell
    is refused.
    """
    named = [target for target in targets if is_release_number(target)]
    if files and (named or given["pipelines"] or given["keyword"] or given["accept"]):
        raise InputError("--report applies a whole report: it takes no release, filter or --accept")
    paths = tuple(Path(target) for target in targets if target not in named) or (own_cases(),)
    updater = SuiteUpdater(RunOptions(paths, **given))
    if files:
        reports = [updater.fit(read_report(file)) for file in files]  # before any is applied
        recordings = [updater.record(report) for report in reports]
    else:
        recordings = updater.update_all(named)
    if markdown:
        write_atomically(markdown, "\n".join(recording.markdown for recording in recordings))
    raise SystemExit(1 if any(recording.update.refused for recording in recordings) else 0)
