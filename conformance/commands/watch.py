import os
import signal
from pathlib import Path
from typing import Any

import click

from conformance.commands import _shared as shared
from conformance.data.errors import InputError
from conformance.data.results import exit_status
from conformance.report.outputs import write_outputs
from conformance.report.terminal import make_console, print_report
from conformance.run.audit.criteria import Criteria
from conformance.run.watch.program import run_program
from conformance.run.watch.reporting import new_watch


@click.command(
    "watch", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True}
)
@click.argument(
    "program", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT [ARGS]... | -m MODULE [ARGS]..."
)
@shared.strict_option
@shared.only_option
@shared.boundary_option
@shared.known_option
@click.option("--accept", is_flag=True, help="Add the new findings to the --known file.")
@shared.verbose_option
@shared.output_options
def command(
    program: tuple[str, ...],
    strict: bool,
    only: list[str],
    boundary: list[str],
    known: Path | None,
    accept: bool,
    verbose: bool,
    **outputs: Any,
) -> None:
    """Run a program as python would, and check each compilation that it makes.

    Options go before SCRIPT. The summary goes to standard error. If the program fails, its exit
    status is kept. Otherwise the status is 1 for a failing finding, and 2 if nothing was compiled.

    Later graphs are compared with the first one that torch captures. Nothing is run in eager, so
    only `audit` finds wrong numbers and faults in the first graph.
    """
    _require_program(program)
    criteria = Criteria(strict, only, known, accept, boundary)
    with new_watch(criteria) as watch:
        status = run_program(program, watch)
        report = watch.report()
    print_report(make_console(stderr=True), report, verbose=verbose)
    try:
        write_outputs(report, outputs)
        criteria.require_fields(report)
    except InputError as error:
        if not status:
            raise
        click.echo(f"error: {error}", err=True)
    if status < 0:
        _end_by(-status)
    raise SystemExit(status or exit_status(report))


def _require_program(program: tuple[str, ...]) -> None:
    if not program or program == ("-m",):
        raise click.UsageError("name a script, or a module after -m")
    if program[0] != "-m" and program[0].startswith("-"):
        raise click.NoSuchOption(program[0])
    if program[0] != "-m" and not Path(program[0]).exists():
        raise InputError(f"{program[0]}: no such file")


def _end_by(number: int) -> None:
    """End by the signal that ended the program, as a shell has to see that."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
