from pathlib import Path
from typing import Any

import click

from conformance.baselines.selection import resolve
from conformance.commands import _shared as shared
from conformance.commands._cases import default_cases, own_cases
from conformance.data.errors import InputError
from conformance.data.options import Limits, RunOptions, parse_shard
from conformance.data.pipelines import BACKEND_PREFIX
from conformance.data.results import exit_status
from conformance.report.json_file import read_report
from conformance.report.outputs import FORMATS, write_outputs
from conformance.report.terminal import make_console, print_report, say
from conformance.run.suite.launch import run_session


@click.command("run")
@click.argument("paths", nargs=-1, type=shared.PATH)
@shared.pipeline_option
@shared.backend_option
@shared.device_option
@shared.keyword_option
@shared.defect_option
@click.option(
    "--cells-of",
    type=shared.FILE,
    metavar="RUN.json",
    help="Run only the cells that are in this report.",
)
@shared.workers_option
@click.option("-x", "exit_first", is_flag=True, help="Stop at the first cell that fails.")
@click.option("--isolate", is_flag=True, help="Give each cell a process of its own.")
@shared.verbose_option
@shared.timeout_option
@shared.memory_option
@shared.output_options
@shared.snapshots_option
@click.option(
    "--no-snapshots", is_flag=True, help="Check rules and expectations, but no snapshots."
)
@click.option(
    "--snapshot-update", "update", is_flag=True, help="Record the snapshots that changed."
)
@shared.accept_option
@click.option(
    "--allow-drift", is_flag=True, help="Let snapshots differ if this torch has none recorded."
)
@shared.strict_option
@click.option("--shard", metavar="I/N", help="Run the I-th of N equal parts.")
@click.option("--shuffle", type=int, metavar="SEED", help="Run the cells in a random order.")
@shared.root_option
@click.option("--tx", "remote", multiple=True, metavar="SPEC", help="A pytest-xdist remote worker.")
def command(
    paths: tuple[Path, ...],
    pipelines: tuple[str, ...],
    backends: tuple[str, ...],
    cells_of: Path | None,
    verbose: bool,
    timeout: float,
    memory: int | None,
    shard: str | None,
    **given: Any,
) -> None:
    """Run the cases in PATHS; by default those in ./cases, or else the shipped suite."""
    outputs = {name: given.pop(name) for name in FORMATS}
    writes_beside_cases = given["accept"] or (given["update"] and not given["snapshots"])
    options = RunOptions(
        paths=paths or (own_cases() if writes_beside_cases else default_cases(),),
        pipelines=(*pipelines, *(BACKEND_PREFIX + name for name in backends)),
        cells=_read_cells(cells_of) if cells_of else (),
        limits=Limits(timeout, memory),
        shard=parse_shard(shard),
        **given,  # the other options have the names of their fields
    )
    report, finished = run_session(options)
    console = make_console()
    try:
        write_outputs(report, outputs)  # first, in case nobody is reading the terminal any more
    finally:
        if report.cells or report.partial:
            print_report(console, report, verbose=verbose)
        for note in finished.notes:
            say(console, note)
    if finished.error:  # from collecting, or from writing snapshots or entries
        raise finished.error
    if not report.cells and not report.partial:
        raise _nothing_selected(options, shard, report.environment.torch)
    raise SystemExit(exit_status(report))


def _read_cells(file: Path) -> tuple[tuple[str, str], ...]:
    cells = tuple((cell.case, cell.pipeline) for cell in read_report(file).cells)
    if not cells:
        raise InputError(f"{file} has no cell")
    return cells


def _nothing_selected(options: RunOptions, shard: str | None, torch: str) -> InputError:
    keyword = options.keyword
    asked = ", ".join(filter(None, [*map(str, options.paths), *options.pipelines, keyword, shard]))
    if options.defect:
        return InputError(f"no cell shows {options.defect} on torch {torch}, among: {asked}")
    slugs = {defect.slug for records in resolve(options).records for defect in records.defects}
    hint = f"; for the cells of a known defect, pass --defect {keyword}" if keyword in slugs else ""
    return InputError(f"no cell matches the selection: {asked}{hint}")
