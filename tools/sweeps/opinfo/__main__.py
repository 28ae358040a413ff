"""Audit a sample of each of torch's operators, modules and optimizers, or of those in NAMES.

Inductor gets one in eight, and all that are named. Another one in eight runs once more with dynamic
shapes, as `NAME (dynamic)`. Writes a scoreboard to reports/, and fails on a finding that no known
defect explains, or on a key of `meta` that is not listed.
"""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import psutil

from conformance import Case
from conformance.baselines.defects import Defect
from conformance.baselines.ratings import add_defects
from conformance.baselines.suite import Suite
from conformance.commands import _shared as shared
from conformance.data.errors import unknown
from conformance.data.files import write_atomically
from conformance.data.options import Limits, parse_shard
from conformance.data.results import REPORT_FORMAT, Cell, Report, exit_status
from conformance.judge.verdict import Question
from conformance.report import file_kinds
from conformance.report.outputs import write_outputs
from conformance.report.summary import count_matches, format_sections, format_summary
from conformance.report.wording import format_totals
from conformance.run.audit.model import AuditedModel, chosen_pipelines
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.runner import Runner
from conformance.run.warm import import_torch
from tools.project import CASES, REPORTS, run
from tools.sweeps.opinfo.scoreboard import scoreboard

_GRAPH_PIPELINES = ("dynamo", "export_strict", "export_nonstrict", "aot_joint")
_DYNAMIC_PIPELINES = ("dynamo", "export_nonstrict", "inductor")
_DYNAMIC = " (dynamic)"
_ONE_IN = 8
_CASES = CASES.resolve()
# Decomposing these takes the process down: the known defect `sparse-decomposition-aborts`.
_ABORTING = ("sparse.sampled_addmm", "sparse.mm.reduce")


def _load_examples() -> dict[str, Callable[[], Any]]:
    import_torch("cpu")  # first, as it sets the process up before torch is imported
    from tools.sweeps.opinfo.samples import examples

    return examples()


@cache
def _load_defects() -> tuple[Defect, ...]:
    return tuple(Suite.around(_CASES).defects())


def _choose_cells(
    names: tuple[str, ...], pipelines: tuple[str, ...], shard: tuple[int, int]
) -> Iterator[tuple[str, str]]:
    for name in {name.removesuffix(_DYNAMIC) for name in names} - _load_examples().keys():
        raise unknown("operator", name, list(_load_examples()))
    for name in list(names or _load_examples())[shard[0] - 1 :: shard[1]]:
        # By its name, so that the samples stay the same when torch adds an operator.
        lot = zlib.crc32(name.encode()) % _ONE_IN
        compiled = ("inductor",) if names or lot == 0 else ()
        chosen = _DYNAMIC_PIPELINES if name.endswith(_DYNAMIC) else (*_GRAPH_PIPELINES, *compiled)
        yield from ((name, pipeline) for pipeline in pipelines or chosen)
        if lot == 1 and not names:
            yield from ((name + _DYNAMIC, pipeline) for pipeline in pipelines or _DYNAMIC_PIPELINES)


def _make_case(name: str, pipeline: str) -> Case:
    from tools.sweeps.opinfo.samples import dynamic_shapes

    plain = name.removesuffix(_DYNAMIC)
    build = _load_examples()[plain]
    options: dict[str, Any] = {"stop_after": ["captured"]} if plain in _ABORTING else {}
    if name != plain:
        options = {"stop_after": ["post_grad"], "dynamic": True} | options
        if pipeline.startswith("export"):
            options["dynamic_shapes"] = dynamic_shapes(build())
    return AuditedModel(name, build, [pipeline], options).case()


def _audit(cell: tuple[str, str]) -> Cell:
    question = Question(is_audit=True)
    request = CellRequest(*cell, current_environment("cpu"), _load_defects(), question=question)
    work = partial(run_cell, partial(_make_case, *cell), request)
    return Runner("cpu", Limits()).run_work(work, request, worth_warming=True)


def _make_report(cells: tuple[Cell, ...]) -> Report:
    return add_defects(Report(REPORT_FORMAT, current_environment("cpu"), cells), _load_defects())


def _sweep(cells: list[tuple[str, str]]) -> Iterator[Cell]:
    # In a scratch folder, as torch's partitioner dumps the graphs that it fails on.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(
            len(psutil.Process().cpu_affinity()), initializer=os.chdir, initargs=(scratch,)
        ) as pool,
    ):
        for cell in pool.map(_audit, cells):
            if cell.status.is_bad:
                summary = format_summary(_make_report((cell,)))
                click.echo(f"== {cell.case} [{cell.pipeline}] ==\n{summary}\n")
            yield cell


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@shared.pipeline_option
@click.option("--shard", metavar="I/N", help="Only every Nth operator, from the Ith.")
@click.option("--json", type=shared.Output(file_kinds.JSON), help="Write the JSON report.")
def main(
    names: tuple[str, ...], pipelines: tuple[str, ...], shard: str | None, json: Path | None
) -> None:
    chosen_pipelines(pipelines, ())
    index, count = parse_shard(shard) or (1, 1)
    report = _make_report(tuple(_sweep(list(_choose_cells(names, pipelines, (index, count))))))
    board = REPORTS / (f"opinfo-{index}-of-{count}.md" if shard else "opinfo.md")
    write_atomically(board, scoreboard(report))
    write_outputs(report, {"json": json})
    ties = format_sections(count_matches(report), verbose=False)
    click.echo(f"{ties}\n{format_totals(report)}\nThe scoreboard is in {board}.")
    raise SystemExit(exit_status(report))


if __name__ == "__main__":
    run(main)
