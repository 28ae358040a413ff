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

from conformance.baselines.snapshots.environments import EnvironmentKey, read_recorded
from conformance.baselines.snapshots.folder import locked, require_listing, snapshot_files
from conformance.baselines.snapshots.store import Store
from conformance.baselines.suite import Suite
from conformance.commands import _causes
from conformance.commands import _shared as shared
from conformance.commands._audit_options import (
    audit_options,
    names_model,
    read_model,
    refuse_model_options,
    take_criteria,
)
from conformance.commands._cases import named_case
from conformance.data.errors import InputError
from conformance.data.options import Limits
from conformance.data.pipelines import PROBE, check_pipeline_name, in_order
from conformance.data.results import Cell, Report, exit_status
from conformance.report.causes import Cause, causes_of
from conformance.report.tables import uncaptured_text
from conformance.report.terminal import make_console, say
from conformance.report.wording import (
    cause_details,
    details,
    headline,
    indented,
    labelled,
    literal,
    totals,
)
from conformance.run.audit.auditor import audit_in_children
from conformance.run.audit.progress import showing_progress
from conformance.run.cell import CellRequest, current_environment
from conformance.run.devices import require_device
from conformance.run.runner import Runner

_SIDE_BY_SIDE = 150  # columns; a narrower terminal gets the source above the stages
_MOST_STAGE_LINES = 100  # of a model in one pipeline; more would bury the explanations


@click.command("show")
@click.argument("case", metavar="CASE|FILE.py:FUNCTION")
@click.option("--recorded", is_flag=True, help="Print the snapshots for this torch; run nothing.")
@click.option("--release", metavar="VERSION", help="Print the snapshots for that torch instead.")
@click.option("--snapshots", type=shared.FOLDER, help="Print the snapshots of this folder.")
@click.option(
    "--finding",
    "number",
    type=click.IntRange(min=1),
    metavar="N",
    help="Explain only this one of a model's causes.",
)
@shared.verbose_option
@audit_options
def command(
    case: str,
    device: str,
    timeout: float,
    memory: int | None,
    recorded: bool,
    release: str | None,
    snapshots: Path | None,
    **options: Any,
) -> None:
    """Show the stages of a case or a model, and explain its findings.

    CASE is an id or a file. A model is named as for `audit`, and takes its options.
    """
    limits = Limits(timeout, memory)
    if names_model(case):
        if recorded or release or snapshots:
            raise InputError(f"{case} is a model, and only a case has snapshots")
        raise SystemExit(_show_model(case, device, limits, **options))
    pipelines = options.pop("pipelines")
    refuse_model_options(options)
    file, suite = named_case(case)
    for name in set(pipelines) - {PROBE}:
        check_pipeline_name(name)
    if recorded or release or snapshots:
        store = _store(suite, snapshots, release or current_environment(device).torch, device)
        _print_recorded(store, suite.case_id(file), pipelines)
        return
    require_device(device)
    runner, console = Runner(device, limits), make_console()
    description = runner.describe(file)
    if description.error:
        raise InputError(description.error)
    environment, bad = current_environment(device), False
    for pipeline in pipelines or description.pipelines:
        request = CellRequest(suite.case_id(file), pipeline, environment, suite.defects())
        cell = runner.run(file, request)
        _show(console, file, cell)
        bad |= cell.status.is_bad
    raise SystemExit(int(bad))


def _show_model(
    target: str,
    device: str,
    limits: Limits,
    *,
    number: int | None,
    verbose: bool,
    **options: Any,
) -> int:
    """Audit a model, print its stages and causes, and return the exit status."""
    criteria = take_criteria(options)
    audited, console = read_model(target, options), make_console()
    require_device(device)
    with showing_progress():
        report = audit_in_children(audited, device, limits, criteria)
    causes = causes_of(report)
    if number:
        _explain(console, number, _causes.numbered(causes, number), report)
        return exit_status(report)
    for cell in report.cells:
        _title(console, cell)
        lines = (cell.snapshot or "").count("\n")
        is_long = lines > _MOST_STAGE_LINES and not verbose
        console.print(f"-v prints its stages, in {lines} lines" if is_long else _stages(cell))
        _remarks(console, cell)
    has_new = any(not each.known for each in causes)
    for index, cause in enumerate(causes, 1):
        if cause.known and has_new and not verbose:
            say(console, f"\n{_causes.title(index, cause)}; --finding {index} explains it")
        else:
            _explain(console, index, cause, report)
    say(console, "\n".join(["", *report.notes, totals(report)]))
    return exit_status(report)


def _explain(console: Console, number: int, cause: Cause, report: Report) -> None:
    lines = [
        *(labelled("known", report.defects[cause.known]) if cause.known else ()),
        *cause_details(cause.findings),
        *_causes.explained(cause.cells[0], cause.findings[0]),
    ]
    say(console, "\n".join(["", _causes.title(number, cause), *indented(lines)]))


def _store(suite: Suite, given: Path | None, torch: str, device: str) -> Store:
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
        with locked(store.folder, writing=False):
            files = store.cell_files(case, pipeline)
        source = store.source(files)
        if text := files.text(str(source)):
            found.append(f"{case} [{pipeline}], as recorded for {source}\n{text}")
        elif pipelines:
            raise InputError(f"{store.folder} has no snapshot of {case} [{pipeline}] for {source}")
    if not found:
        raise InputError(f"{store.folder} has no snapshot of {case}")
    click.echo(literal("\n".join(found)), nl=False)


def _title(console: Console, cell: Cell) -> None:
    console.rule(Text(literal(f"{cell.case} [{cell.pipeline}]: {cell.status}")))


def _stages(cell: Cell) -> Text:
    stages = Text(literal(cell.snapshot or ""))
    stages.highlight_regex(r"(?m)^== .* ==$", "bold")
    stages.highlight_regex(r"(?m)^  `.*$", "cyan")
    stages.highlight_regex(r"(?m)!! rejected by .*$", "red")
    return stages


def _remarks(console: Console, cell: Cell) -> None:
    for text in filter(None, (uncaptured_text(cell), cell.reason)):
        say(console, text)


def _show(console: Console, file: Path, cell: Cell) -> None:
    """Print a case's source beside its stages, and then explain each finding."""
    _title(console, cell)
    text = literal(decode_source(file.read_bytes()))
    source = Syntax(text, "python", line_numbers=True, word_wrap=True, theme="ansi_dark")
    if console.width >= _SIDE_BY_SIDE:
        table = Table(box=box.MINIMAL, show_header=False, expand=True, pad_edge=False)
        table.add_column(ratio=2)
        table.add_column(ratio=3, overflow="fold")
        table.add_row(source, _stages(cell))
        console.print(table)
    else:
        console.print(source, _stages(cell))
    for finding in cell.findings:
        label = f"known ({finding.defect})" if finding.defect else "NEW"
        lines = [*details(finding), *_causes.explained(cell, finding)]
        say(console, "\n".join([f"{label}: {headline(finding)}", *indented(lines)]))
    _remarks(console, cell)
