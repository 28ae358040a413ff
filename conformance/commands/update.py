from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.commands._cases import own_cases
from conformance.data.errors import InputError
from conformance.data.files import write_atomically
from conformance.report.json_file import read_report
from conformance.run.releases.interpreters import announce_installs, is_release_number
from conformance.run.releases.other_torch import Selection
from conformance.run.releases.recording import Recorder


@click.command("update")
@click.argument("targets", nargs=-1, metavar="[RELEASE]... [PATH]...")
@click.option(
    "--report", "files", type=shared.FILE, multiple=True, help="Apply this report; run nothing."
)
@shared.pipeline_option
@shared.device_option
@shared.keyword_option
@shared.workers_option
@shared.accept_option
@shared.snapshots_option
@click.option("--markdown", type=shared.UPDATE_SUMMARY, help="Write the summary as Markdown.")
def command(
    targets: tuple[str, ...],
    files: tuple[Path, ...],
    pipelines: tuple[str, ...],
    device: str,
    keyword: str,
    workers: int | None,
    accept: bool,
    snapshots: Path | None,
    markdown: Path | None,
) -> None:
    """Record the snapshots of RELEASES of torch, or of all recorded ones, and say what changed.

    Each release is installed if need be. The cases are PATHS, else cases/ here. Exits 1 if a cell
    is refused.
    """
    named = [each for each in targets if is_release_number(each)]
    if files and (named or pipelines or keyword or accept):
        raise InputError("--report applies a whole report: it takes no release, filter or --accept")
    paths = tuple(Path(each) for each in targets if each not in named) or (own_cases(),)
    options = ("-k", keyword, *shared.workers_arguments(workers))
    selection = Selection(paths, pipelines, device, options)
    recorder = Recorder.of(selection, snapshots)
    if files:
        reports = [
            recorder.fitted(read_report(each)) for each in files
        ]  # all, before any is applied
        outcomes = [recorder.record(each) for each in reports]
    else:
        releases = recorder.releases(named, device)
        announce_installs(releases, device)
        outcomes = [recorder.update(each, selection, accept=accept) for each in releases]
    if markdown:
        write_atomically(markdown, "\n".join(each.markdown for each in outcomes))
    raise SystemExit(1 if any(each.update.refused for each in outcomes) else 0)
