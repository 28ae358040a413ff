from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from conformance.commands import _shared as shared
from conformance.commands._audit_options import audit_options, read_model, take_criteria
from conformance.commands._rerun import RecordingCommand, rerun_command
from conformance.data.options import Limits
from conformance.data.results import exit_status
from conformance.report.outputs import FORMATS, write_outputs
from conformance.report.summary import summary_text
from conformance.report.terminal import make_console, say
from conformance.run.audit.auditor import audit_in_children
from conformance.run.audit.progress import showing_progress
from conformance.run.devices import require_device


@click.command("audit", cls=RecordingCommand)
@click.argument("target", metavar="FILE.py:FUNCTION")
@audit_options
@click.option("--accept", is_flag=True, help="Add the new findings to the file of --known.")
@shared.verbose_option
@shared.output_options
def command(
    target: str,
    device: str,
    timeout: float,
    memory: int | None,
    verbose: bool,
    **options: Any,
) -> None:
    """Check your own model, with no case file and no snapshots.

    FUNCTION() returns (model, args) or (model, args, kwargs). In place of FILE.py you can name a
    module, as in package.module:FUNCTION.
    """
    outputs = {name: options.pop(name) for name in FORMATS}
    criteria = take_criteria(options)
    audited, limits = read_model(target, options), Limits(timeout, memory)
    require_device(device)
    with showing_progress():
        report = audit_in_children(audited, device, limits, criteria)
    rerun = partial(rerun_command, target, was_alone=len(report.cells) == 1)
    cells = (replace(each, rerun=rerun(each.pipeline)) for each in report.cells)
    report = replace(report, cells=tuple(cells))
    say(make_console(), summary_text(report, verbose=verbose))
    write_outputs(report, outputs)
    raise SystemExit(exit_status(report))
