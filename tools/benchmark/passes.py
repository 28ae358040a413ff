"""Measure `check_pass` and `keep_metadata`, on a pass that replaces every fourth node."""

import gc
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

from tools.benchmark.processes import Row


def _make_chain(nodes: int) -> tuple[Any, tuple[Any, ...]]:
    import torch

    class Chain(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            for _ in range(nodes // 4):
                x = (x.sin() / 4 + 1).tanh()
            return x

    return Chain(), (torch.randn(4, 8),)


def divide_to_multiply(module: Any) -> None:
    import torch

    graph, aten = module.graph, torch.ops.aten
    products = {aten.div.Tensor: aten.mul.Tensor, operator.truediv: operator.mul}  # and Dynamo's
    for old in [node for node in graph.nodes if node.target in products]:
        with graph.inserting_after(old):
            new = graph.call_function(products[old.target], (old.args[0], 1 / old.args[1]))
        old.replace_all_uses_with(new)
        graph.erase_node(old)


def _time_on_fresh_graphs(work: Callable[[Any], object], nodes: int, runs: int) -> float:
    """Return the least CPU time of `work` on a newly exported chain."""
    import torch

    seconds = []
    for _ in range(runs):
        module = torch.export.export(*_make_chain(nodes)).graph_module
        gc.collect()  # or the export's garbage is collected in the time of `work`
        start = time.process_time()
        work(module)
        seconds.append(time.process_time() - start)
    return min(seconds)


def _propagate(module: Any) -> None:
    from torch.fx.passes.fake_tensor_prop import FakeTensorProp

    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    FakeTensorProp(module, inputs[0].fake_mode).propagate_dont_convert_inputs(*inputs)


def _time_audit(pass_: Callable[[Any], object], **options: Any) -> float:
    """Return the least time of an audit of the pass, from a process that has imported torch."""
    from conformance import audit

    seconds = []
    for _ in range(2):
        start = time.monotonic()
        audit(*_make_chain(100), passes={"captured": [pass_]}, **options)
        seconds.append(time.monotonic() - start)
    return min(seconds)


def measure() -> Iterator[Row]:
    from conformance import check_pass, keep_metadata

    mended = keep_metadata(divide_to_multiply)
    whole, export_only = _time_audit(mended), _time_audit(mended, pipelines=["export_nonstrict"])
    small, large = (
        _time_on_fresh_graphs(lambda module: check_pass(mended, module), nodes, 3)
        for nodes in (100, 1000)
    )
    yield "`check_pass` on 100 nodes", f"{small:.3f} s", ""
    yield "`check_pass` / audit", f"1/{whole / small:.0f}", "at most 1/20"
    yield "`check_pass` / audit of one pipeline", f"1/{export_only / small:.0f}", ""
    yield "`check_pass` on 1,000 nodes / on 100", f"{large / small:.1f}", "at most 12"
    ours, torchs = (_time_on_fresh_graphs(work, 5000, 2) for work in (mended, _propagate))
    yield "5,000 nodes: `keep_metadata`, and FakeTensorProp", f"{ours:.2f} s, {torchs:.2f} s", ""
    yield "`keep_metadata` / FakeTensorProp", f"{ours / torchs:.2f}", "at most 1.5"
