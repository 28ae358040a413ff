from typing import Any

import click
from msgspec.structs import replace

from conformance.commands import _shared as shared
from conformance.commands._audit_options import audit_options, read_audit, take_runner
from conformance.data.results import Report, exit_status
from conformance.report.outputs import FORMATS, write_outputs
from conformance.report.terminal import make_console, print_report
from conformance.run.audit.auditor import audit_in_children
from conformance.run.rerun import narrow_to, rerun_command


class _Audit(click.Command):
    """Keeps the options as they were typed, for the command that runs a cell again."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = self.make_parser(ctx).parse_args(list(args))[0]
        kept = typed.keys() - {"target", "pipelines", "accept", *FORMATS}
        ctx.meta[__name__] = {p.opts[0]: typed[p.name] for p in self.params if p.name in kept}
        return super().parse_args(ctx, args)


@click.command("audit", cls=_Audit)
@click.argument("target", metavar="FILE.py:FUNCTION")
@audit_options
@click.option("--accept", is_flag=True, help="Add the new findings to the --known file.")
@shared.verbose_option
@shared.output_options
def command(target: str, verbose: bool, **options: Any) -> None:
    """Check your own model, with no case file and no snapshots.

    FUNCTION() returns (model, args) or (model, args, kwargs). In place of FILE.py you can name a
    module, as in package.module:FUNCTION.
    """
    outputs = {name: options.pop(name) for name in FORMATS}
    runner = take_runner(options)
    audited, criteria = read_audit(target, options)
    report = audit_in_children(audited, runner.device, runner.limits, criteria, progress=True)
    report = _add_reruns(report, target)
    print_report(make_console(), report, verbose=verbose)
    write_outputs(report, outputs)
    raise SystemExit(exit_status(report))


def _add_reruns(report: Report, target: str) -> Report:
    typed, cells = click.get_current_context().meta[__name__], []
    for cell in report.cells:
        options = narrow_to(cell.pipeline, typed) if len(report.cells) > 1 else typed
        cells.append(replace(cell, rerun=rerun_command("audit", target, cell.pipeline, options)))
    return replace(report, cells=tuple(cells))
