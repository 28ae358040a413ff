from importlib.util import decode_source
from pathlib import Path

import click
from packaging.version import InvalidVersion
from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from conformance.basics.errors import InputError
from conformance.checks.tying.origins import SENTENCES
from conformance.commands import _shared as shared
from conformance.commands._suite import named_case
from conformance.data.results import Cell
from conformance.execution.cell import CellRequest, current_environment
from conformance.execution.devices import require_device
from conformance.execution.runner import Runner
from conformance.records.snapshots.environments import Slot, read_recorded
from conformance.records.snapshots.folder import locked, require_listing, snapshot_files
from conformance.records.snapshots.store import Store
from conformance.records.suite import Suite
from conformance.report.tables import unseen_text
from conformance.report.terminal import make_console, say
from conformance.report.wording import findings_text, literal
from conformance.spec.limits import Limits
from conformance.spec.pipelines import PROBE, check_pipeline_name, in_order

_SIDE_BY_SIDE = 150  # columns; a narrower terminal gets the source above the stages


@click.command("show")
@click.argument("case")
@shared.pipeline_option
@shared.device_option
@click.option("--recorded", is_flag=True, help="Print the snapshots for this torch; run nothing.")
@click.option("--release", metavar="VERSION", help="Print the snapshots for that torch instead.")
@click.option("--snapshots", type=shared.FOLDER, help="Print the snapshots of this folder.")
def command(
    case: str,
    pipelines: tuple[str, ...],
    device: str,
    recorded: bool,
    release: str | None,
    snapshots: Path | None,
) -> None:
    """Show the stages of one case beside its source. CASE is an id or a file."""
    file, suite = named_case(case)
    for name in set(pipelines) - {PROBE}:
        check_pipeline_name(name)
    if recorded or release or snapshots:
        store = _store(suite, snapshots, release or current_environment(device).torch, device)
        _print_recorded(store, suite.case_id(file), pipelines)
        return
    require_device(device)
    runner, console = Runner(device, Limits()), make_console()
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


def _store(suite: Suite, given: Path | None, torch: str, device: str) -> Store:
    folder = given or suite.snapshots
    if folder:
        require_listing(folder)
    listed = read_recorded(folder) if folder else None
    if folder is None or listed is None:
        raise InputError(f"no snapshots are recorded in {folder or f'the suite {suite.root}'}")
    try:
        return Store(folder, listed, Slot.of(torch, device))
    except InvalidVersion:
        raise InputError(f"--release takes a version, such as 2.13, not {torch!r}") from None


def _print_recorded(store: Store, case: str, pipelines: tuple[str, ...]) -> None:
    """The base with this environment's difference applied, as a run would compare it."""
    stored = in_order(file.pipeline for file in snapshot_files(store.folder / case))
    found = []
    for pipeline in pipelines or stored:
        with locked(store.folder, writing=False):
            layers = store.layers(case, pipeline)
        source = store.source(layers)
        if text := layers.text(str(source)):
            found.append(f"{case} [{pipeline}], as recorded for {source}\n{text}")
        elif pipelines:
            raise InputError(f"{store.folder} has no snapshot of {case} [{pipeline}] for {source}")
    if not found:
        raise InputError(f"{store.folder} has no snapshot of {case}")
    click.echo(literal("\n".join(found)), nl=False)


def _show(console: Console, file: Path, cell: Cell) -> None:
    console.rule(Text(literal(f"{cell.case} [{cell.pipeline}]: {cell.status}")))
    text = literal(decode_source(file.read_bytes()))
    source = Syntax(text, "python", line_numbers=True, word_wrap=True, theme="ansi_dark")
    stages = Text(literal(cell.snapshot or ""))
    stages.highlight_regex(r"(?m)^== .* ==$", "bold")
    stages.highlight_regex(r"(?m)^  `.*$", "cyan")
    stages.highlight_regex(r"(?m)!! rejected by .*$", "red")
    if console.width >= _SIDE_BY_SIDE:
        table = Table(box=box.MINIMAL, show_header=False, expand=True, pad_edge=False)
        table.add_column(ratio=2)
        table.add_column(ratio=3, overflow="fold")
        table.add_row(source, stages)
        console.print(table)
    else:
        console.print(source, stages)
    ties: dict[object, str] = {
        (s.name, g.name, n.name): n.tie for s in cell.stages for g, n in s.nodes()
    }
    for finding in cell.findings:
        label = f"known ({finding.known})" if finding.known else "NEW"
        say(console, f"{label}: " + "\n".join(findings_text([finding])))
        if tie := ties.get((finding.stage, finding.graph, finding.node)):
            say(console, f"  tie:      {SENTENCES[tie]}")
    if unseen := unseen_text(cell):
        say(console, unseen)
    if cell.reason:
        say(console, cell.reason)
