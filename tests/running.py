"""Whole runs of the command line that do not each pay for importing torch."""

import json
import os
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial

import psutil
from msgspec.structs import replace
from support import DEVICE

from conformance import cli
from conformance.data.options import Limits
from conformance.data.plain import without_addresses
from conformance.run.devices import require_device
from conformance.run.isolation import run_isolated
from conformance.run.runner import Runner


@dataclass(frozen=True)
class Ran:
    status: int
    text: str  # standard output and standard error together


def forked(*args, cwd, main=cli.main, warmed=("eager", "dynamo"), **environment):
    """The command, in a fork of this process."""
    require_device(DEVICE)  # once for all forks
    Runner(DEVICE, Limits()).warm(warmed)
    result = run_isolated(partial(_call, main, list(map(str, args)), cwd, environment), Limits(900))
    assert result.value, f"{result.failure}\n{result.output}"
    return result.value


def _call(main, args, cwd, environment):
    os.chdir(cwd)
    os.environ.update(environment)
    with tempfile.TemporaryFile() as printed:
        for stream in (1, 2, sys.stdout.fileno()):
            os.dup2(printed.fileno(), stream)
        try:
            status = main(args)
        except SystemExit as leaving:
            status = leaving.code
        sys.stdout.flush()
        printed.seek(0)
        return Ran(int(status), printed.read().decode())


def read_cells(report):
    cells = json.loads(report.read_text(encoding="utf-8"))["cells"]
    return {(cell["case"], cell["pipeline"]): cell for cell in cells}


def statuses(report):
    return {name: cell["status"] for name, cell in read_cells(report).items()}


def outcome(cell):
    """What two runs of a cell agree on. Not its stages, whose ids count on from earlier cells."""
    text = without_addresses(repr(replace(cell, seconds=0, stages=())))
    return re.sub(r"<eval_with_key>\.\d+", "", text)  # counts on too, and errors quote it


def contents(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def case_text(body="return x.sin()", fields='pipelines=["dynamo"]'):
    return (
        "import torch\n"
        "from conformance import Case, Node\n"
        f"def model(x):\n    {body}\n"
        f"case = Case(model=lambda: model, inputs=lambda: (torch.randn(3),), {fields})\n"
    )


def probe_text(*lines, expected=None):
    body = "".join(f"    {line}\n" for line in lines)
    return (
        "import ctypes, os, pathlib, signal, subprocess, sys, time, torch\n"
        "from conformance import Probe\n"
        f"def run():\n{body}"
        f"case = Probe(run, expected={expected!r})\n"
    )


def eventually(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
