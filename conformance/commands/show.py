from functools import partial
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import click
from packaging.version import InvalidVersion
from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from conformance.baselines.ratings import add_defects
from conformance.baselines.snapshots.environments import EnvironmentKey, read_recorded
from conformance.baselines.snapshots.folder import require_listing, snapshot_files
from conformance.baselines.snapshots.store import Store
from conformance.baselines.suite import Suite
from conformance.commands import _causes
from conformance.commands import _shared as shared
from conformance.commands._audit_options import (
    audit_options,
    names_model,
    read_audit,
    refuse_model_options,
    take_runner,
)
from conformance.commands._cases import named_case
from conformance.data.errors import InputError
from conformance.data.pipelines import PROBE, check_pipeline_name, in_order
from conformance.data.results import REPORT_FORMAT, Cell, Report, exit_status
from conformance.report.causes import find_causes
from conformance.report.summary import summarize
from conformance.report.terminal import make_console, print_sections, say, say_wrapped
from conformance.report.wording import format_totals, spell_out
from conformance.run.audit.auditor import audit_in_children
from conformance.run.cell import CellRequest, current_environment, run_file
from conformance.run.devices import require_device
from conformance.run.runner import Runner
from conformance.run.side_by_side import run_side_by_side

_SIDE_BY_SIDE = 150  # columns; a narrower terminal gets the source above the stages
_MOST_STAGE_LINES = 100  # of a model in one pipeline; more would bury the explanations


@click.command("show")
@click.argument("case", metavar="CASE|FILE.py:FUNCTION")
@click.option(
    "--recorded", is_flag=True, help="Print the snapshots for the installed torch; run nothing."
)
@click.option(
    "--release",
    metavar="VERSION",
    help="Print the snapshots for this release of torch; run nothing.",
)
@click.option("--snapshots", type=shared.FOLDER, help="Print the snapshots of this folder.")
@shared.finding_option(help="Explain only this one of a model's causes.")
@shared.verbose_option
@audit_options
def command(
    case: str, recorded: bool, release: str | None, snapshots: Path | None, **options: Any
) -> None:
    """Show the stages of a case or a model, and explain its findings.

    CASE is an id or a file. A model is named as for `audit`, and takes its options.
    """
    runner = take_runner(options)
    device = runner.device
    if names_model(case):
        if recorded or release or snapshots:
            raise InputError(f"{case} is a model, and only a case has snapshots")
        raise SystemExit(_show_model(case, runner, **options))
    pipelines = options.pop("pipelines")
    refuse_model_options(options)
    file, suite = named_case(case)
    for name in set(pipelines) - {PROBE}:
        check_pipeline_name(name)
    if recorded or release or snapshots:
        store = _open_store(suite, snapshots, release or current_environment(device).torch, device)
        _print_recorded(store, suite.case_id(file), pipelines)
        return
    require_device(device)
    report = _run_case(file, suite, pipelines, runner)
    _print_all(report, decode_source(file.read_bytes()), verbose=True)
    raise SystemExit(int(any(cell.status.is_bad for cell in report.cells)))


def _run_case(file: Path, suite: Suite, pipelines: tuple[str, ...], runner: Runner) -> Report:
    description = runner.describe(file)
    if description.error:
        raise InputError(description.error)
    environment, defects = current_environment(runner.device), suite.defects()
    requests = [
        CellRequest(suite.case_id(file), pipeline, environment, defects)
        for pipeline in dict.fromkeys(pipelines or description.pipelines)
    ]
    cells = tuple(run_side_by_side(runner, partial(run_file, file), requests))
    return add_defects(Report(REPORT_FORMAT, environment, cells), defects)


def _show_model(
    target: str, runner: Runner, *, number: int | None, verbose: bool, **options: Any
) -> int:
    """Audit a model, print its stages and causes, and return the exit status."""
    audited, criteria = read_audit(target, options)
    report = audit_in_children(audited, runner.device, runner.limits, criteria, progress=True)
    if number:
        cause = _causes.choose(find_causes(report), number)
        say_wrapped(make_console(), _causes.explain(number, cause, report))
    else:
        _print_all(report, None, verbose=verbose)
    return exit_status(report)


def _print_all(report: Report, source: str | None, *, verbose: bool) -> None:
    """Print each cell's stages, explain each cause, and end with the rest of the summary."""
    console, causes = make_console(), find_causes(report)
    for cell in report.cells:
        _print_stages(console, cell, source, verbose=verbose)
    has_failure = any(not cause.known for cause in causes)
    for number, cause in enumerate(causes, 1):
        if cause.known and has_failure and not verbose:
            lines = [f"{number}. {_causes.write_title(cause)}; --finding {number} explains it"]
        else:
            lines = [*_causes.explain(number, cause, report)]
        say_wrapped(console, ["", *lines])
    console.print()
    rest = [section for section in summarize(report) if section.kind in ("alert", "error", "fact")]
    print_sections(console, rest, verbose=verbose)
    say(console, format_totals(report))


def _print_stages(console: Console, cell: Cell, source: str | None, *, verbose: bool) -> None:
    """Print a cell's stages, beside the source of its case if it has one."""
    console.rule(Text(spell_out(f"{cell.name}: {cell.status}")))
    if (lines := (cell.snapshot or "").count("\n")) > _MOST_STAGE_LINES and not verbose:
        say(console, f"Add -v to print its stages ({lines} lines).")
        return
    stages = Text(spell_out(cell.snapshot or ""))
    stages.highlight_regex(r"(?m)^== .* ==$", "bold")
    stages.highlight_regex(r"(?m)^  `.*$", "cyan")
    stages.highlight_regex(r"(?m)!! rejected by .*$", "red")
    if source is None:
        console.print(stages)
        return
    code = Syntax(spell_out(source), "python", line_numbers=True, word_wrap=True, theme="ansi_dark")
    if console.width < _SIDE_BY_SIDE:
        console.print(code, stages)
        return
    table = Table(box=box.MINIMAL, show_header=False, expand=True, pad_edge=False)
    table.add_column(ratio=2)
    table.add_column(ratio=3, overflow="fold")
    table.add_row(code, stages)
    console.print(table)


def _open_store(suite: Suite, given: Path | None, torch: str, device: str) -> Store:
    """Open the folder of snapshots as this release of torch and this device would read it."""
    folder = given or suite.snapshots
    if folder:
        require_listing(folder)
    listed = read_recorded(folder) if folder else None
    if folder is None or listed is None:
        raise InputError(f"no snapshots are recorded in {folder or f'the suite {suite.root}'}")
    try:
        return Store(folder, listed, EnvironmentKey.of(torch, device))
    except InvalidVersion:
        raise InputError(f"--release takes a version, such as 2.13, not {torch!r}") from None


def _print_recorded(store: Store, case: str, pipelines: tuple[str, ...]) -> None:
    """Print a case's snapshots as a run would compare them: the base, with its difference."""
    stored = in_order(file.pipeline for file in snapshot_files(store.folder / case))
    found = []
    for pipeline in pipelines or stored:
        source, text = store.read(case, pipeline)
        if text:
            found.append(f"{case} [{pipeline}], as recorded for {source}\n{text}")
        elif pipelines:
            raise InputError(f"{store.folder} has no snapshot of {case} [{pipeline}] for {source}")
    if not found:
        raise InputError(f"{store.folder} has no snapshot of {case}")
    click.echo(spell_out("\n".join(found)), nl=False)
