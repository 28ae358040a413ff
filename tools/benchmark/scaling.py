"""Measure our own work on a large joint graph, against torch's and against a tenth the size."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from conformance import Case
from conformance.baselines.snapshots.text import render_trace
from conformance.judge.checking import check_trace
from conformance.run.warm import import_torch, warm
from tools.benchmark.processes import Row, in_a_fork
from tools.benchmark.stopwatch import Stopwatch

_LAYERS = (3, 34)  # about 500 and 5,000 nodes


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
    runs = [in_a_fork(_measure, layers) for _ in range(3)]
    return replace(
        min(runs, key=lambda run: run.our_seconds),
        torch_seconds=min(run.torch_seconds for run in runs),
    )


def measure() -> Iterator[Row]:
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
