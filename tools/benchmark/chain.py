"""Measure our own work on a long chain of views, against a tenth its length."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from conformance import Case
from conformance.judge.checking import check_trace
from conformance.run.warm import import_torch, warm
from tools.benchmark.processes import Row, call_in_fork

_LENGTHS = (200, 2000)  # of a chain of views, which have one value, so only order tells them apart
_TURNS = 3  # of both lengths; the fastest run counts, as a busy host only ever adds time


class Stopwatch:
    """Adds up CPU time by name, to tell what torch spends from what the harness does."""

    def __init__(self) -> None:
        self._nanoseconds: Counter[str] = Counter()
        self._running: set[str] = set()

    def seconds(self, name: str) -> float:
        return self._nanoseconds[name] / 1e9

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            if name in self._running:  # a call inside another would count twice
                return function(*args, **kwargs)
            self._running.add(name)
            start = time.process_time_ns()
            try:
                return function(*args, **kwargs)
            finally:
                self._nanoseconds[name] += time.process_time_ns() - start
                self._running.remove(name)

        return run

    @contextmanager
    def timing(self, name: str, *functions: tuple[Any, str]) -> Iterator[None]:
        """Count calls of these functions under `name`. Each is an (owner, attribute) pair."""
        with ExitStack() as stack:
            for owner, attribute in functions:
                timed = self.timed(name, getattr(owner, attribute))
                stack.enter_context(mock.patch.object(owner, attribute, timed))
            yield


def _make_chain(length: int) -> Case:
    import torch

    def chain(x: Any) -> Any:
        for _ in range(length):
            x = x.view(-1)
        return x

    return Case(lambda: chain, lambda: (torch.randn(8),))


def _time_chain(length: int) -> tuple[float, float]:
    """Return the CPU time of the whole cell, and of the part outside torch's own calls."""
    from torch import export

    from conformance.capture.tracing import capture_trace

    case, watch = _make_chain(length), Stopwatch()
    with (
        watch.timing("torch", *((export, name) for name in ("export", "save", "load"))),
        watch.timing(
            "torch", *((export.ExportedProgram, name) for name in ("run_decompositions", "module"))
        ),
    ):
        trace = watch.timed("all", capture_trace)(case, "export_strict", "cpu")
    checked = watch.timed("all", check_trace)(trace, case)
    assert all(coverage.tied == length for coverage in checked.coverage)
    assert {finding.stage for finding in checked.findings} <= {"reloaded"}  # it forgets aliases
    return watch.seconds("all"), watch.seconds("all") - watch.seconds("torch")


def _describe_growth(short: float, long: float) -> str:
    return f"{long:.2f} s / {short:.2f} s = {long / short:.1f}"


def measure() -> Iterator[Row]:
    import_torch("cpu")
    warm("export_strict")
    turns = [[call_in_fork(_time_chain, length) for length in _LENGTHS] for _ in range(_TURNS)]
    cells = list(zip(*turns, strict=True))
    for part, what in enumerate(("a cell of 2,000 views / of 200", "our part of it")):
        yield (
            what,
            _describe_growth(*(min(run[part] for run in runs) for runs in cells)),
            "at most 12",
        )
