from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.data.errors import InputError
from conformance.data.results import exit_status
from conformance.report.json_file import merge_reports, read_report
from conformance.report.outputs import write_outputs
from conformance.report.terminal import make_console, print_report


@click.command("report")
@click.argument("runs", nargs=-1, required=True, metavar="RUN.json...", type=shared.FILE)
@shared.verbose_option
@shared.output_options
def command(runs: tuple[Path, ...], verbose: bool, **outputs: Path | None) -> None:
    """Show or convert a JSON report, or merge those of all shards of a run.

    The exit status is that of the whole run.
    """
    report = merge_reports([(path, read_report(path)) for path in runs])
    for name, target in outputs.items():
        if target and target.exists() and any(map(target.samefile, runs)):
            raise InputError(f"--{name} {target} would overwrite a report that is being read")
    print_report(make_console(), report, verbose=verbose)
    write_outputs(report, outputs)
    raise SystemExit(exit_status(report))
