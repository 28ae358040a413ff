"""Measure our own work on large graphs, against torch's and against a tenth the size."""

import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

from conformance import Case
from conformance.baselines.snapshots.text import render_trace
from conformance.judge.checking import check_trace
from conformance.run.warm import import_torch, warm
from tools.benchmark.processes import Row, call_in_fork

_LAYERS = (3, 34)  # about 500 and 5,000 nodes
_LENGTHS = (200, 2000)  # of a chain of views, which have one value, so only order tells them apart
_RUNS = 2  # of a chain; the faster counts, as a busy host only ever adds time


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


@dataclass(frozen=True)
class _Cost:
    nodes: int
    torch_seconds: float  # Dynamo's capture and the joint's
    our_seconds: float  # all the rest but partitioning: the witness, each stage's run, the checks
    our_mb: float


def _measure(layers: int) -> _Cost:
    from torch._dynamo import functional_export
    from torch._functorch import aot_autograd

    from conformance.capture.stages import Capture
    from conformance.capture.tracing import capture_trace, watch_eager
    from tools.faults.fault_models import Transformer, tokens

    case, watch = Case(partial(Transformer, layers), tokens, stop_after=["joint"]), Stopwatch()
    with (
        watch.timing("torch", (functional_export, "fullgraph_capture")),
        watch.timing("torch", (aot_autograd, "aot_export_joint_with_descriptors")),
        watch.timing("partition", (aot_autograd, "aot_compile_joint_with_descriptors")),
    ):
        trace = watch.timed("all", capture_trace)(case, "aot_joint", "cpu")
    watch.timed("all", lambda: (check_trace(trace, case), render_trace(trace)))()

    tracemalloc.start()  # apart from the timing, which it would slow
    kept = watch_eager(Capture(case, "aot_joint", "cpu", None)), check_trace(trace, case)
    render_trace(trace)
    peak = tracemalloc.get_traced_memory()[1]
    assert not kept[1].findings
    ours = watch.seconds("all") - watch.seconds("torch") - watch.seconds("partition")
    nodes = len(trace.stages[-1].graphs[0].nodes)
    return _Cost(nodes, watch.seconds("torch"), ours, peak / 2**20)


def _least_cost(layers: int) -> _Cost:
    """Measure three times, and keep torch's fastest time and our own."""
    runs = [call_in_fork(_measure, layers) for _ in range(3)]
    return replace(
        min(runs, key=lambda run: run.our_seconds),
        torch_seconds=min(run.torch_seconds for run in runs),
    )


def measure_transformer() -> Iterator[Row]:
    import_torch("cpu")
    warm("aot_joint")
    small, large = map(_least_cost, _LAYERS)
    for cost in (small, large):
        figure = (
            f"torch {cost.torch_seconds:.1f} s; ours {cost.our_seconds:.2f} s, {cost.our_mb:.1f} MB"
        )
        yield f"{cost.nodes} nodes", figure, ""
    yield "ours / torch's capture", f"{large.our_seconds / large.torch_seconds:.0%}", "at most 30%"
    per_ten = 10 * small.nodes / large.nodes
    for what, growth in (
        ("time", large.our_seconds / small.our_seconds),
        ("memory", large.our_mb / small.our_mb),
    ):
        yield f"{what} at ten times the nodes", f"{growth * per_ten:.1f}", "at most 12"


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


def measure_chain() -> Iterator[Row]:
    import_torch("cpu")
    warm("export_strict")
    cells = [[call_in_fork(_time_chain, length) for _ in range(_RUNS)] for length in _LENGTHS]
    for part, what in enumerate(("a cell of 2,000 views / of 200", "our part of it")):
        yield (
            what,
            _describe_growth(*(min(run[part] for run in runs) for runs in cells)),
            "at most 12",
        )
