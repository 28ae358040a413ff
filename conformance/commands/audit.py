from pathlib import Path

import click

from conformance.auditing.auditor import audit_in_children, chosen_pipelines
from conformance.auditing.subject import Subject, Target
from conformance.auditing.summary import summary_text
from conformance.commands import _shared as shared
from conformance.data.results import Cell, exit_status
from conformance.execution.devices import require_device
from conformance.report.outputs import write_outputs
from conformance.report.terminal import make_console, say
from conformance.spec.limits import Limits


@click.command("audit")
@click.argument("target", metavar="FILE.py:FUNCTION")
@shared.pipeline_option
@shared.backend_option
@shared.device_option
@shared.timeout_option
@shared.memory_option
@shared.output_options
def command(
    target: str,
    pipelines: tuple[str, ...],
    backends: tuple[str, ...],
    device: str,
    timeout: float,
    memory: int | None,
    **outputs: Path | None,
) -> None:
    """Check your own model, with no case file and no snapshots.

    FUNCTION() returns (model, args) or (model, args, kwargs). In place of FILE.py you can name a
    module, as in package.module:FUNCTION.
    """
    subject = Subject(target, Target(target), chosen_pipelines(pipelines, backends))
    require_device(device)
    report = audit_in_children(subject, device, Limits(timeout, memory), _show_progress)
    say(make_console(), summary_text(report))
    write_outputs(report, outputs)
    raise SystemExit(exit_status(report))


def _show_progress(cell: Cell) -> None:
    click.echo(f"{cell.pipeline}: {cell.status} in {cell.seconds:.1f} s", err=True)
