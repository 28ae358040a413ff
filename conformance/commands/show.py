from importlib.util import decode_source
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from conformance.basics.errors import InputError
from conformance.commands import _shared as shared
from conformance.commands._suite import named_case
from conformance.data.results import Cell
from conformance.execution.cell import CellRequest, current_environment
from conformance.execution.devices import require_device
from conformance.execution.runner import Runner
from conformance.report.terminal import make_console, say
from conformance.report.wording import findings_text, literal
from conformance.spec.limits import Limits
from conformance.spec.pipelines import PROBE, check_pipeline_name

_SIDE_BY_SIDE = 150  # columns; a narrower terminal gets the source above the stages


@click.command("show")
@click.argument("case")
@shared.pipeline_option
@shared.device_option
def command(case: str, pipelines: tuple[str, ...], device: str) -> None:
    """Show the stages of one case beside its source. CASE is an id or a file."""
    file, suite = named_case(case)
    for name in set(pipelines) - {PROBE}:
        check_pipeline_name(name)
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


def _show(console: Console, file: Path, cell: Cell) -> None:
    console.rule(Text(literal(f"{cell.case} [{cell.pipeline}]: {cell.status}")))
    text = literal(decode_source(file.read_bytes()))
    source = Syntax(text, "python", line_numbers=True, word_wrap=True, theme="ansi_dark")
    stages = Text(literal(cell.snapshot or ""))
    stages.highlight_regex(r"(?m)^== .* ==$", "bold")
    stages.highlight_regex(r"(?m)^  `.*$", "cyan")
    if console.width >= _SIDE_BY_SIDE:
        table = Table(box=box.MINIMAL, show_header=False, expand=True, pad_edge=False)
        table.add_column(ratio=2)
        table.add_column(ratio=3, overflow="fold")
        table.add_row(source, stages)
        console.print(table)
    else:
        console.print(source, stages)
    for finding in cell.findings:
        label = f"known ({finding.known})" if finding.known else "NEW"
        say(console, f"{label}: " + "\n".join(findings_text([finding])))
    if cell.reason:
        say(console, cell.reason)
