"""Running cells and commands from tests, against real torch."""

import os
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

from conformance.baselines.defects import judge_cell
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.options import Limits
from conformance.data.results import Cell, Status
from conformance.judge.verdict import Question
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.runner import Runner

REPOSITORY = Path(__file__).parents[1]
# `nox -s cuda_simulated` runs some of the tests again, with their cells on its GPU.
DEVICE = "cuda" if os.environ.get("CONFORMANCE_SIMULATED_GPU") == "1" else "cpu"


def run_case(case, pipeline, defects=None):
    """One cell, forked from this process. The shipped defects apply unless others are given."""
    defects = Suite(shipped_cases()).defects() if defects is None else defects
    request = CellRequest("case", pipeline, current_environment(DEVICE), defects)
    work = partial(run_cell, lambda: case, request)
    return Runner(DEVICE, Limits()).run_work(work, request, worth_warming=True)


def explain(findings, defects, case, pipeline, environment):
    """The findings, as a run judges them."""
    cell = Cell(case, pipeline, Status.FAILED, tuple(findings))
    return judge_cell(cell, defects, environment, Question()).findings


def conformance(*args, cwd, **environment):
    """The command, in a fresh interpreter. Each one that runs cases costs an import of torch."""
    return subprocess.run(
        [sys.executable, "-m", "conformance", *map(str, args)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")
    return path
