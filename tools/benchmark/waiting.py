"""Time a first audit, a suite of small cases, and the refusal of a model that is too large."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from tools.benchmark.processes import Row, fastest_in_turns, run_python

_UNCHECKED = ("-m", "tools.benchmark.unchecked")
_CASES = 40
_CASE = """
import torch
from conformance import Case

def layers():
    return torch.nn.Sequential(torch.nn.Linear(4, {width}), torch.nn.{activation}())

case = Case(layers, lambda: (torch.randn(2, 4),))
"""
_ACTIVATIONS = ("ReLU", "Tanh", "GELU", "SiLU")


def encoder() -> tuple[Any, tuple[Any, ...]]:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 2), (torch.randn(2, 16, 64),)


def endless() -> tuple[Any, tuple[Any, ...]]:
    import torch

    def model(x: Any) -> Any:
        for _ in range(600_000):
            x = x.sin()
        return x

    return model, (torch.randn(4),)


def _cold(*command: str) -> float:
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=empty),
    ):
        return run_python(*command).seconds


def measure_first_audit() -> Iterator[Row]:
    target = f"{__name__}:encoder"
    audit, plain = _cold("-m", "conformance", "audit", target), _cold(*_UNCHECKED, target)
    yield "a first audit, and one unchecked process", f"{audit:.1f} s, {plain:.1f} s", ""
    yield "first audit / unchecked process", f"{audit / plain:.2f}", "at most 0.7"


def measure_small_cases() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_CASES):
            text = _CASE.format(width=3 + number // 4, activation=_ACTIVATIONS[number % 4])
            Path(folder, f"case_{number}.py").write_text(text, encoding="utf-8")
        run = ("-m", "conformance", "run", "--no-snapshots", "-n2", folder)
        suite, plain = fastest_in_turns([run, (*_UNCHECKED, folder)], 2)
    yield f"{_CASES} small cases, and one unchecked process", f"{suite}, {plain}", ""
    yield "small cases / unchecked process", f"{suite.seconds / plain.seconds:.2f}", "at most 0.7"


def measure_refusal() -> Iterator[Row]:
    start = sum(os.times()[:4])
    command = [sys.executable, "-m", "conformance", "audit", f"{__name__}:endless"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "the limit for one case" in ran.stdout, ran.stdout + ran.stderr
    seconds = sum(os.times()[:4]) - start
    yield "refusing a model of 600,000 ops", f"{seconds:.0f} CPU-seconds", "at most 20"
