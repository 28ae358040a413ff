"""A rehearsal for CUDA: the cases' `inductor` cells on the CPU, with the GPU-only graph passes.

It makes no report and touches no snapshot, so nothing can record it as a baseline.
"""

import dataclasses
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace
from packaging.version import Version

from conformance.basics.errors import InputError, UnsupportedError
from conformance.capture.plan import pipelines_of
from conformance.data.results import Cell, Status, status_of
from conformance.execution.cell import CellRequest, current_environment, run_cell
from conformance.execution.loading import load_case
from conformance.execution.runner import Runner
from conformance.execution.warm import import_torch
from conformance.records.defects import Defect, vanished
from conformance.records.suite import Suite, case_files, locate
from conformance.records.syntax import read_written
from conformance.releases.interpreters import environment_for, interpreter_for
from conformance.report.wording import failure_text, literal
from conformance.spec.case import Case
from conformance.spec.limits import Limits
from tools import gpu_passes
from tools.project import CASES, recorded, run

_PIPELINE = "inductor"


def as_rehearsed(file: Path) -> Case:
    """The case up to its last graph, expecting what it expects of a GPU."""
    case = load_case(file, "cpu")
    if not isinstance(case, Case) or _PIPELINE not in pipelines_of(case):  # its text did not tell
        raise UnsupportedError(f"it does not run {_PIPELINE}")
    expect = [dataclasses.replace(e, device=None) for e in case.expect if e.device != "cpu"]
    return dataclasses.replace(case, expect=expect, stop_after=[*case.stop_after, "post_grad"])


def rehearse(file: Path, suite: Suite) -> Cell:
    """The passes are a GPU's and the ops run on the CPU, so the defects of both apply."""
    here, case = current_environment("cpu"), suite.case_id(file)
    defects = [replace(each, devices=("cpu",)) for each in suite.defects()]
    request = CellRequest(case, _PIPELINE, here, defects)
    work = partial(run_cell, partial(as_rehearsed, file), request)
    cell = Runner("cpu", Limits()).run_work(work, request, worth_warming=True)
    if cell.status in (Status.ERROR, Status.UNSUPPORTED):
        return cell
    pinned = filter(_shows_in_graphs, suite.own_defects())
    gone = vanished(cell.findings, pinned, case, _PIPELINE, replace(here, device="cuda"))
    findings = (*cell.findings, *gone)
    return replace(cell, findings=findings, status=status_of(findings))


def _shows_in_graphs(defect: Defect) -> bool:
    return any(match.stage != "kernels" for match in defect.match)


def _can_be_rehearsed(file: Path) -> bool:
    written = read_written(file)
    has_device = {"cpu", "cuda"} & set(written.names("requires") or ())
    return (
        not has_device and not written.is_probe and _PIPELINE in (written.pipelines or [_PIPELINE])
    )


def _cells(paths: Sequence[Path]) -> Iterator[Cell]:
    located = [locate(path) for path in paths]
    import_torch("cpu")
    gpu_passes.turn_on()
    for path, suite in located:
        yield from (rehearse(file, suite) for file in filter(_can_be_rehearsed, case_files(path)))


def judge(cells: Sequence[Cell]) -> bool:
    """Print the verdict, with the label on each line. A pass that never fired fails it."""
    lines = []
    bad = [cell for cell in cells if cell.status.is_bad]
    for cell in bad:
        lines += [f"{cell.status.upper()} {cell.case}", *failure_text(cell).splitlines()]
    firings = Counter(name for cell in cells for name in gpu_passes.fired(cell))
    names = [each.name for each in gpu_passes.GPU_PASSES]
    for name in names:
        lines.append(
            f"{name}: " + (f"in {firings[name]} of the cells" if firings[name] else "NEVER FIRED")
        )
    is_green = not bad and all(map(firings.get, names))
    counts = Counter(cell.status for cell in cells)
    totals = ", ".join(f"{counts[each]} {each}" for each in Status if counts[each]) or "no cell"
    lines.append(f"{'green' if is_green else 'RED'}: {totals}. No GPU ran; this is no CUDA result.")
    label = f"rehearsal on the CPU, torch {current_environment('cpu').torch}"
    for line in lines:
        print(f"{label} | {literal(line)}")
    return is_green


def _on_release(paths: Sequence[Path], torch: str) -> int:
    python = interpreter_for(torch)
    command = [str(python), "-m", "tools.rehearsal", "--here", *map(str, paths)]
    return subprocess.run(command, env=environment_for(python), check=False).returncode


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option("--torch", "releases", multiple=True, help="A release or interpreter; repeatable.")
@click.option("--here", is_flag=True, help="Use the torch of this interpreter.")
def main(paths: tuple[Path, ...], releases: tuple[str, ...], here: bool) -> None:
    """Rehearse PATHS, or all cases, on the default and the oldest recorded release."""
    paths = paths or (CASES,)
    if here and releases:
        raise InputError("--here and --torch exclude each other")
    if here:
        raise SystemExit(not judge(list(_cells(paths))))
    listed = recorded()
    chosen = releases or {listed.default, min(listed.releases["cpu"], key=Version)}
    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(partial(_on_release, paths), chosen))
    raise SystemExit(max(map(abs, statuses)))


if __name__ == "__main__":
    run(main)
