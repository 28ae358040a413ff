from pathlib import Path

import click

from conformance.basics.errors import InputError
from conformance.basics.files import write_atomically
from conformance.commands import _shared as shared
from conformance.commands._suite import named_case
from conformance.data.results import Cell, Finding
from conformance.execution.cell import CellRequest, current_environment
from conformance.execution.devices import require_device
from conformance.execution.runner import Runner
from conformance.report.wording import headline, literal
from conformance.reproducer.script import why_it_misses, write_script
from conformance.spec.limits import Limits
from conformance.spec.pipelines import PROBE, check_pipeline_name


@click.command("reproduce")
@click.argument("case")
@click.option("--pipeline", required=True, metavar="NAME", help="The pipeline with the finding.")
@click.option(
    "--finding",
    "number",
    type=click.IntRange(min=1),
    metavar="N",
    help="Which finding; by default the first new one, or else the first.",
)
@click.option("-o", "output", type=shared.SCRIPT, help="Write the script here, not to stdout.")
@shared.device_option
@shared.timeout_option
def command(
    case: str, pipeline: str, number: int | None, output: Path | None, device: str, timeout: float
) -> None:
    """Write a script that needs only torch and fails on a finding. CASE is an id or a file.

    The script is run once. The exit status is 1 if it does not fail as the finding says.
    """
    file, suite = named_case(case, err=True)
    if output and output.resolve() == file.resolve():
        raise InputError(f"{output} is the case itself; name another file with -o")
    if pipeline != PROBE:
        check_pipeline_name(pipeline)
    require_device(device)
    environment = current_environment(device)
    request = CellRequest(suite.case_id(file), pipeline, environment, suite.defects())
    cell = Runner(device, Limits(timeout)).run(file, request)
    finding = _choose(cell, number)
    script = write_script(file, cell, finding, environment)
    if output:
        write_atomically(output, script)
    else:
        click.echo(script, nl=False)
    if miss := why_it_misses(script, finding, timeout):
        _note(f"the script does not show the finding: {miss}")
        raise SystemExit(1)
    _note(f"checked: the script fails as the finding says on torch {environment.torch}")


def _choose(cell: Cell, number: int | None) -> Finding:
    """Also list the findings, with the chosen one marked."""
    name = f"{cell.case} [{cell.pipeline}]"
    if not cell.findings:
        raise InputError(f"{name} has no finding: {cell.reason or cell.status}")
    number = number or 1 + cell.findings.index((cell.unexplained or cell.findings)[0])
    for index, each in enumerate(cell.findings, 1):
        known = f" [{each.known}]" if each.known else ""
        _note(f"{'>' if index == number else ' '} {index}. {headline(each)}{known}")
    if number > len(cell.findings):
        raise InputError(f"--finding {number}: the findings of {name} end at {len(cell.findings)}")
    return cell.findings[number - 1]


def _note(text: str) -> None:
    click.echo(literal(text), err=True)
