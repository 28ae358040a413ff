"""Readers of the graphs of `torch.compile`. Each is asked for the ops of `Around.block`."""

import re

import torch
from _eager import compare, name_op, record
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx.traceback import annotate

NO_CACHES = {"inductor.fx_graph_cache": False, "functorch.enable_autograd_cache": False}
BUDGET = ["cpu", "torch.autograd.graph.region_activation_memory_budget"]
REGIONS = ["cpu", "torch.fx.passes.regional_inductor._RegionScooper"]
BUCKETS = ["cpu", "torch._inductor.fx_passes.graph_view.make_graph_view"]
COMPILES = "compiles"


class Block(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Around(torch.nn.Module):
    """A block in a region of its own, and one op after it."""

    def __init__(self, block):
        super().__init__()
        self.block = block if isinstance(block, torch.nn.Module) else Block(block)

    def forward(self, x):
        with annotate({"compile_with_inductor": 0}):
            x = self.block(x)
        return -x


def make_input():
    return torch.randn(2, 2, 8, 8, requires_grad=True).clone()  # no leaf, so it can be written


def compile_with_budget(block, **options):
    """Put the whole forward under one memory budget, and say which ops the partitioner refuses."""

    def step(x):
        with torch.autograd.graph.region_activation_memory_budget(0.5):
            return block(x)

    try:
        torch.compile(step, fullgraph=True, **options)(make_input())
    except torch._dynamo.exc.BackendCompilerFailed as error:
        if not (refused := re.search(r"Unannotated ops: \[(.*)\]", str(error))):
            raise
        return "refuses " + ", ".join(sorted(set(re.findall(r"'(\w+?)(?:_\d+)?'", refused[1]))))
    return COMPILES


def scoop_regions(block):
    """Compare the region that `regional_inductor` cuts out with eager's, forward and backward."""
    from torch.fx.passes.regional_inductor import _RegionScooper

    left = []

    def scoop(module, _inputs):
        module = _RegionScooper()(module)
        left.extend(_name_calls(module.graph.nodes))
        return make_boxed_func(module.forward)

    backend = aot_autograd(
        fw_compiler=scoop,
        bw_compiler=scoop,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return _compare_rest(Around(block), left, backend=backend)


def bucket_by_module(block, **options):
    """Compare the post-grad nodes that Inductor's bucketing finds in the block with eager's ops."""
    from torch._inductor.fx_passes.graph_view import get_subgraph_by_path, make_graph_view

    left = []

    def bucket(graph):
        view = make_graph_view(graph)  # None if no node has a module stack
        inside = get_subgraph_by_path(view, "block") if view else []
        left.extend(_name_calls(node for node in graph.nodes if node not in inside))

    with torch._inductor.config.patch(post_grad_custom_post_pass=bucket):
        return _compare_rest(Around(block), left, **options)


def _name_calls(nodes):
    is_op = (torch._ops.OpOverload, torch._ops.HigherOrderOperator)
    return [name_op(node.target) for node in nodes if isinstance(node.target, is_op)]


def _compare_rest(model, left, **options):
    """Train the compiled model, whose reader puts into `left` the ops that it does not select.

    Compilers rewrite the block's ops, so it is the ops outside it that are compared with eager's.
    """
    calls = record(model, make_input(), backward=True)
    torch.compile(model, fullgraph=True, **options)(make_input()).sum().backward()
    return compare([call.op for call in calls if "block" not in call.modules], left)
