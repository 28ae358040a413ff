"""Time whole commands, most of them against a process that compiles the same with no checks."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from conformance.data.pipelines import DEFAULT_PIPELINES
from conformance.report.json_file import read_report
from tools.benchmark.processes import Row, run_python, time_in_turns

_UNCHECKED = ("-m", "tools.benchmark.unchecked")
_RUN = ("-m", "conformance", "run")
_AUDIT = ("-m", "conformance", "audit")
_IMPORT = ("-c", "import torch._inductor.compile_fx")
_SAMPLE = 4  # of the suite's cells, to run in fresh interpreters
_CASES = 40
_CASE = """
import torch
from conformance import Case

def layers():
    return torch.nn.Sequential(torch.nn.Linear(4, {width}), torch.nn.{activation}())

case = Case(layers, lambda: (torch.randn(2, 4),))
"""
_ACTIVATIONS = ("ReLU", "Tanh", "GELU", "SiLU")


def encoder(layers: int = 2) -> tuple[Any, tuple[Any, ...]]:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers), (torch.randn(2, 16, 64),)


def deep_encoder() -> tuple[Any, tuple[Any, ...]]:
    return encoder(8)


def endless() -> tuple[Any, tuple[Any, ...]]:
    import torch

    def model(x: Any) -> Any:
        for _ in range(600_000):
            x = x.sin()
        return x

    return model, (torch.randn(4),)


def _time_cold(*command: str) -> float:
    with (
        tempfile.TemporaryDirectory() as empty,
        # torch keeps its precompiled header under TMPDIR, wherever the cache is.
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=empty, TMPDIR=empty),
    ):
        return run_python(*command).seconds


def measure_suite() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "run.json")
        commands = [(*_RUN, "-n", "2", "--json", str(report)), _UNCHECKED]
        suite, plain = time_in_turns(commands, 2)
        cells = read_report(report).cells
    alone = statistics.mean(
        run_python(*_RUN, f"cases/{cell.case}.py", "--pipeline", cell.pipeline).seconds
        for cell in random.Random(0).sample(cells, _SAMPLE)
    )
    yield f"{len(cells)} cells on two workers", str(suite), ""
    yield "one unchecked process", str(plain), ""
    yield "suite / unchecked process", f"{suite.seconds / plain.seconds:.2f}", "at most 0.65"
    yield "fresh interpreters / suite", f"{alone * len(cells) / suite.seconds:.0f}", "at least 20"
    yield "peak memory of a worker or its cell", f"{suite.peak_mb:.0f} MB", "at most 1024 MB"


def measure_audit() -> Iterator[Row]:
    target = f"{__name__}:deep_encoder"
    audit, plain = time_in_turns([(*_AUDIT, target), (*_UNCHECKED, target)], 2)
    yield "audit of an 8-layer nn.TransformerEncoder", str(audit), ""
    yield "one unchecked process", str(plain), ""
    yield "audit / unchecked process", f"{audit.seconds / plain.seconds:.2f}", "at most 1"


def measure_rerun() -> Iterator[Row]:
    rerun = (*_RUN, "cases/mutations/direct.py", "--pipeline")
    importing, *cells = time_in_turns([_IMPORT, *((*rerun, p) for p in DEFAULT_PIPELINES)], 2)
    yield _IMPORT[1], str(importing), ""
    ratios = [cell.seconds / importing.seconds for cell in cells]
    for pipeline, cell, ratio in zip(DEFAULT_PIPELINES, cells, ratios, strict=True):
        yield f"one {pipeline} cell", f"{cell}: {ratio:.2f} times", ""
    yield "one cell / the import, on average", f"{statistics.mean(ratios):.2f}", "at most 1.5"


def measure_first_audit() -> Iterator[Row]:
    target = f"{__name__}:encoder"
    audit, plain = _time_cold(*_AUDIT, target), _time_cold(*_UNCHECKED, target)
    yield "a first audit, and one unchecked process", f"{audit:.1f} s, {plain:.1f} s", ""
    yield "first audit / unchecked process", f"{audit / plain:.2f}", "at most 0.7"


def measure_small_cases() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_CASES):
            text = _CASE.format(width=3 + number // 4, activation=_ACTIVATIONS[number % 4])
            Path(folder, f"case_{number}.py").write_text(text, encoding="utf-8")
        run = (*_RUN, "--no-snapshots", "-n2", folder)
        suite, plain = time_in_turns([run, (*_UNCHECKED, folder)], 2)
    yield f"{_CASES} small cases, and one unchecked process", f"{suite}, {plain}", ""
    yield "small cases / unchecked process", f"{suite.seconds / plain.seconds:.2f}", "at most 0.7"


def measure_refusal() -> Iterator[Row]:
    start = sum(os.times()[:4])
    command = [sys.executable, *_AUDIT, f"{__name__}:endless"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "the limit for one case" in ran.stdout, ran.stdout + ran.stderr
    seconds = sum(os.times()[:4]) - start
    yield "refusing a model of 600,000 ops", f"{seconds:.0f} CPU-seconds", "at most 20"
