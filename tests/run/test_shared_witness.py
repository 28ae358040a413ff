"""A case's cells share one witness, wherever each would have seen the same."""

import sys
import time

import pytest
import torch
from running import case_text, forked, outcome, read_cells
from support import run_case, write

from conformance import Case
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.messages import Progress, SharedWitness, listening
from conformance.data.options import Limits
from conformance.run import side_by_side
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.runner import Runner
from conformance.run.warm import import_torch, warm

PIPELINES = ("eager", "dynamo", "export_nonstrict", "aot_joint")


@pytest.fixture(autouse=True)
def _imports_paid_once():
    import_torch("cpu")
    for pipeline in PIPELINES:
        warm(pipeline)


def request(pipeline, watched=None):
    defects = Suite(shipped_cases()).defects()
    return CellRequest("case", pipeline, current_environment("cpu"), defects, watched)


def case_of(model):
    return Case(
        lambda: model, lambda: (torch.randn(3, requires_grad=True),), stop_after=["captured"]
    )


def in_turn(cases):
    """The cells by pipeline, and those that ran the witness."""
    watched, cells, watchers = [], {}, []
    for pipeline, case in cases.items():
        asked, count = request(pipeline, tuple(watched)), len(watched)
        with listening(SharedWitness, watched.append):
            cells[pipeline] = Runner("cpu", Limits()).run_work(
                lambda case=case, asked=asked: run_cell(lambda: case, asked), asked
            )
        watchers += [pipeline] * (len(watched) - count)
    return cells, watchers


def plain(x):
    return torch.nn.functional.dropout(x.sin()), torch.nn.functional.dropout(x, training=False)


def asks_if_compiling(x):
    return x.sin() + 0 if torch.compiler.is_compiling() else x.sin()


def asks_if_exporting(x):
    return x.sin() + 0 if torch.compiler.is_exporting() else x.sin()


@pytest.mark.parametrize(
    ("model", "watchers"),
    [
        (plain, ["eager"]),
        (asks_if_compiling, ["eager", "dynamo"]),
        (asks_if_exporting, ["eager", "export_nonstrict"]),
    ],
)
def test_each_cell_is_as_it_is_alone(model, watchers):
    case = case_of(model)
    cells, ran = in_turn(dict.fromkeys(PIPELINES[:3], case))
    assert ran == watchers
    for pipeline, cell in cells.items():
        assert not cell.status.is_bad
        assert outcome(cell) == outcome(run_case(case, pipeline))


def test_a_model_that_gives_something_else_by_then_is_watched_again():
    cells, ran = in_turn({"eager": case_of(torch.nn.Tanh()), "dynamo": case_of(torch.nn.SiLU())})
    assert (ran, cells["dynamo"].status) == (["eager", "dynamo"], "passed")


def test_a_run_watches_a_case_once_on_two_workers(tmp_path):
    sign = "open(__file__ + '.watched', 'a').write('x' * torch._C._len_torch_dispatch_stack())"
    body = f"torch.compiler.is_dynamo_compiling() or {sign}\n    return x.sin()"
    for index in range(8):
        text = case_text(body, 'pipelines=["eager", "dynamo", "aot_joint"]')
        write(tmp_path / f"cases/c{index}.py", text)
    assert forked("run", "-n2", "--json", "run.json", cwd=tmp_path).status == 0
    assert len(read_cells(tmp_path / "run.json")) == 24
    # The last cells of a run go to whichever worker is free.
    assert [(tmp_path / f"cases/c{i}.py.watched").read_text() for i in range(4)] == ["x"] * 4


def test_side_by_side_the_cells_overlap_and_still_report_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(side_by_side, "default_workers", lambda *_: 2)

    def work(asked):
        (tmp_path / asked.pipeline).touch()
        while asked.pipeline == "aot_joint" and not (tmp_path / "dynamo").exists():
            time.sleep(0.05)
        if asked.pipeline == "export_nonstrict":
            sys.exit(3)
        assert len(asked.watched) == (asked.pipeline != "eager")
        return run_cell(lambda: case_of(torch.nn.Tanh()), asked)

    told = []
    with listening(Progress, told.append):
        requests = list(map(request, PIPELINES))
        cells = list(side_by_side.run_side_by_side(Runner("cpu", Limits(60)), work, requests))
    assert [cell.pipeline for cell in cells] == list(PIPELINES)
    assert [cell.status for cell in cells] == ["passed", "passed", "error", "passed"]
    assert [note.pipeline for note in told] == ["eager", "dynamo", "aot_joint"]
