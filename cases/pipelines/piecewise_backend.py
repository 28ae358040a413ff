"""A backend that splits a graph at a custom op keeps the nodes' metadata in each compiled piece."""

import torch
from torch._inductor.compile_fx import compile_fx
from torch.fx.passes.split_module import split_module
from torch.fx.traceback import annotate

from conformance import Case, Node


@torch.library.custom_op("conformance_cases::attention", mutates_args=[])
def attention(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


attention.register_fake(torch.empty_like)


class Layers(torch.nn.Module):
    def forward(self, x):
        with annotate({"piece": "before"}):
            x = x.sin()
        x = attention(x)
        with annotate({"piece": "after"}):
            return x.cos()


def piecewise(module, _inputs):
    pieces, number = {}, 0
    for node in module.graph.nodes:
        is_attention = "attention" in str(node.target)
        pieces[node] = number + is_attention
        number += 2 * is_attention
    split = split_module(module, None, pieces.get)
    for name in ("submod_0", "submod_2"):
        piece = split.get_submodule(name)
        examples = [each.meta["example_value"] for each in piece.graph.find_nodes(op="placeholder")]
        delattr(split, name)
        setattr(split, name, compile_fx(piece, examples))
    return split


case = Case(
    model=Layers,
    inputs=lambda: (torch.randn(2, 4),),
    backends=[piecewise],
    inference=True,
    expect=[
        Node("sin", stage="post_grad", annotation={"piece": "before"}),
        Node("cos", stage="post_grad", annotation={"piece": "after"}),
    ],
)
