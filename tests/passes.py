"""Passes as people first write them, one for each kind of rewrite, and a model that they fit."""

import operator

import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import annotate, preserve_node_meta

aten = torch.ops.aten


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k = nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            q = self.q(x) / 4
        with annotate({"pp_stage": 1}):
            k = self.k(x).t()
            return (q @ k).softmax(-1)


def attention():
    return Attention(), (torch.randn(4, 8),)


def exported(model=None):
    with preserve_node_meta():
        return torch.export.export(model or Attention(), (torch.randn(4, 8),))


def find(module, target):
    return [node for node in getattr(module, "graph", module).nodes if node.target == target]


def replace(module, target, make):
    graph = getattr(module, "graph", module)
    for old in find(graph, target):
        with graph.inserting_before(old):
            old.replace_all_uses_with(make(graph, *old.args))
        graph.erase_node(old)


def expand(module):
    def make(graph, x, dim):
        powers = graph.call_function(aten.exp.default, (x,))
        total = graph.call_function(aten.sum.dim_IntList, (powers, [dim], True))
        return graph.call_function(aten.div.Tensor, (powers, total))

    replace(module, aten.softmax.int, make)


def fuse_projections(module):
    graph, olds = module.graph, find(module, aten.linear.default)
    with graph.inserting_before(olds[0]):
        weight = graph.call_function(aten.cat.default, ([old.args[1] for old in olds],))
        fused = graph.call_function(aten.linear.default, (olds[0].args[0], weight))
        parts = graph.call_function(aten.split_with_sizes.default, (fused, [8, 8], -1))
        news = [graph.call_function(operator.getitem, (parts, index)) for index in range(2)]
    for old, new in zip(olds, news, strict=True):
        old.replace_all_uses_with(new)
        graph.erase_node(old)


def widen(module):
    graph, cast = module.graph, aten._to_copy.default
    for node in find(module, aten.softmax.int):
        with graph.inserting_before(node):
            node.update_arg(0, graph.call_function(cast, node.args[:1], {"dtype": torch.float64}))
        with graph.inserting_after(node):
            narrow = graph.call_function(cast, (node,), {"dtype": torch.float32})
        node.replace_all_uses_with(narrow, lambda user, narrow=narrow: user is not narrow)


def by_pattern(module):
    fx.replace_pattern(module, lambda x: aten.div.Tensor(x, 4), lambda x: aten.mul.Tensor(x, 0.25))


def by_traced_pattern(module):
    traced = make_fx(lambda x: x * 0.25, record_stack_traces=True)(torch.ones(1))
    fx.replace_pattern(module, lambda x: aten.div.Tensor(x, 4), traced)


class _Multiplies(fx.Transformer):
    def call_function(self, target, args, kwargs):
        if target is aten.div.Tensor:
            return super().call_function(aten.mul.Tensor, (args[0], 1 / args[1]), {})
        return super().call_function(target, args, kwargs)


def transform(module):
    return _Multiplies(module).transform()


def rebuild(module):
    graph, made = fx.Graph(), {}
    for node in module.graph.nodes:
        args = fx.map_arg(node.args, made.__getitem__)
        if node.target is aten.softmax.int:
            logarithm = graph.call_function(aten.log_softmax.int, args)
            made[node] = graph.call_function(aten.exp.default, (logarithm,))
        else:
            made[node] = graph.create_node(node.op, node.target, args, node.kwargs, node.name)
    graph.set_codegen(module.graph._codegen)
    return fx.GraphModule(module, graph)


PASSES = {
    function.__name__: function
    for function in (
        *(expand, fuse_projections, widen),
        *(by_pattern, by_traced_pattern, transform, rebuild),
    )
}
