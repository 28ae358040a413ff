"""A chain of views, which all have one value to tell them apart by, at two lengths."""

import time
from collections.abc import Iterator
from typing import Any

from conformance import Case
from conformance.checks.checking import check_trace
from conformance.execution.warm import import_torch, warm
from tools.benchmark.processes import Row, in_a_fork

_PIPELINE = "export_strict"


def _case(length: int) -> Case:
    import torch

    def chain(x: Any) -> Any:
        for _ in range(length):
            x = x.view(-1)
        return x

    return Case(lambda: chain, lambda: (torch.randn(8),))


def _cell_seconds(length: int) -> float:
    from conformance.capture.tracing import capture_trace

    case, start = _case(length), time.process_time()
    checked = check_trace(capture_trace(case, _PIPELINE, "cpu"), case)
    assert not checked.findings and all(each.tied == length for each in checked.coverage)
    return time.process_time() - start


def _unchecked_seconds(length: int) -> float:
    from tools.benchmark.unchecked import run_pipeline

    start = time.process_time()
    run_pipeline(_case(length), _PIPELINE)
    return time.process_time() - start


def measure() -> Iterator[Row]:
    import_torch("cpu")
    warm(_PIPELINE)
    for what, seconds, target in (
        ("a cell of 2,000 views / of 200", _cell_seconds, "at most 12"),
        ("the same in plain torch", _unchecked_seconds, ""),
    ):
        short, long = min(in_a_fork(seconds, 200) for _ in range(3)), in_a_fork(seconds, 2000)
        yield what, f"{long:.1f} s / {short:.1f} s = {long / short:.1f}", target
