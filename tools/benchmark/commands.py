"""Time whole commands against a process that compiles the same with no checks."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from tools.benchmark.processes import Row, run_python, time_in_turns

_UNCHECKED = ("-m", "tools.benchmark.unchecked")
_RUN = ("-m", "conformance", "run")
_AUDIT = ("-m", "conformance", "audit")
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


def _time_cold(*command: str) -> float:
    with (
        tempfile.TemporaryDirectory() as empty,
        # torch keeps its precompiled header under TMPDIR, wherever the cache is.
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=empty, TMPDIR=empty),
    ):
        return run_python(*command).seconds


def _compare(what: str, seconds: float, unchecked: float, target: float | None = None) -> Row:
    figure = f"{seconds:.1f} s / {unchecked:.1f} s = {seconds / unchecked:.2f}"
    return f"{what} / one unchecked process", figure, f"at most {target}" if target else ""


def _compare_warm(what: str, command: Sequence[str], target: float, *given: str) -> Iterator[Row]:
    """Compare a command with the unchecked process, once each has filled Inductor's cache."""
    commands = (command, _UNCHECKED, (*_UNCHECKED, "--forks"))
    # On a new machine, the first turn of the first command only fills the cache.
    ours, unchecked, forks = time_in_turns([(*start, *given) for start in commands], 3)
    yield _compare(what, ours.seconds, unchecked.seconds, target)
    yield _compare("unchecked forks on two cores", forks.seconds, unchecked.seconds)


def measure_suite() -> Iterator[Row]:
    return _compare_warm("the suite on two workers", (*_RUN, "-n2"), 0.7)


def measure_audit() -> Iterator[Row]:
    return _compare_warm("an audit of 8 layers", _AUDIT, 0.55, f"{__name__}:deep_encoder")


def measure_first_audit() -> Iterator[Row]:
    target = f"{__name__}:encoder"
    audit, plain = _time_cold(*_AUDIT, target), _time_cold(*_UNCHECKED, target)
    yield _compare("a first audit of 2 layers", audit, plain, 0.5)


def measure_small_cases() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(_CASES):
            text = _CASE.format(width=3 + number // 4, activation=_ACTIVATIONS[number % 4])
            Path(folder, f"case_{number}.py").write_text(text, encoding="utf-8")
        run = (*_RUN, "--no-snapshots", "-n2")
        yield from _compare_warm(f"{_CASES} small cases on two workers", run, 0.65, folder)
