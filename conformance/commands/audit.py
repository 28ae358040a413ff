from typing import Any

import click

from conformance.auditing.announcing import showing_progress
from conformance.auditing.auditor import audit_in_children
from conformance.auditing.summary import summary_text
from conformance.commands import _shared as shared
from conformance.commands._subject import read_subject, subject_options
from conformance.data.results import exit_status
from conformance.execution.devices import require_device
from conformance.report.outputs import FORMATS, write_outputs
from conformance.report.terminal import make_console, say
from conformance.spec.limits import Limits


@click.command("audit")
@click.argument("target", metavar="FILE.py:FUNCTION")
@subject_options
@shared.device_option
@shared.timeout_option
@shared.memory_option
@click.option("--strict", is_flag=True, help="Known defects excuse nothing.")
@shared.output_options
def command(
    target: str,
    device: str,
    timeout: float,
    memory: int | None,
    strict: bool,
    **options: Any,
) -> None:
    """Check your own model, with no case file and no snapshots.

    FUNCTION() returns (model, args) or (model, args, kwargs). In place of FILE.py you can name a
    module, as in package.module:FUNCTION.
    """
    outputs = {name: options.pop(name) for name in FORMATS}
    subject = read_subject(target, options)
    require_device(device)
    with showing_progress():
        report = audit_in_children(subject, device, Limits(timeout, memory), strict=strict)
    say(make_console(), summary_text(report))
    write_outputs(report, outputs)
    raise SystemExit(exit_status(report))
