"""Time a chain of views at two lengths. They have one value, so only order tells them apart."""

from collections.abc import Iterator
from typing import Any

from conformance import Case
from conformance.judge.checking import check_trace
from conformance.run.warm import import_torch, warm
from tools.benchmark.processes import Row, in_a_fork
from tools.benchmark.stopwatch import Stopwatch

_PIPELINE = "export_strict"
_LENGTHS = (200, 2000)
_RUNS = 2  # the faster counts: a busy host only ever adds time


def _case(length: int) -> Case:
    import torch

    def chain(x: Any) -> Any:
        for _ in range(length):
            x = x.view(-1)
        return x

    return Case(lambda: chain, lambda: (torch.randn(8),))


def _cell_seconds(length: int) -> tuple[float, float]:
    """Return the CPU time of the whole cell, and of the part outside torch's own calls."""
    from torch import export

    from conformance.capture.tracing import capture_trace

    case, watch = _case(length), Stopwatch()
    with (
        watch.timing("torch", *((export, name) for name in ("export", "save", "load"))),
        watch.timing(
            "torch", *((export.ExportedProgram, name) for name in ("run_decompositions", "module"))
        ),
    ):
        trace = watch.timed("all", capture_trace)(case, _PIPELINE, "cpu")
    checked = watch.timed("all", check_trace)(trace, case)
    assert not checked.findings and all(coverage.tied == length for coverage in checked.coverage)
    return watch.seconds("all"), watch.seconds("all") - watch.seconds("torch")


def _growth(short: float, long: float) -> str:
    return f"{long:.2f} s / {short:.2f} s = {long / short:.1f}"


def measure() -> Iterator[Row]:
    import_torch("cpu")
    warm(_PIPELINE)
    cells = [[in_a_fork(_cell_seconds, length) for _ in range(_RUNS)] for length in _LENGTHS]
    for part, what in enumerate(("a cell of 2,000 views / of 200", "our part of it")):
        yield what, _growth(*(min(run[part] for run in runs) for runs in cells)), "at most 12"
