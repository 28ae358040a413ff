"""Two chained `replace_pattern` passes that keep results: x + x, then x * 2, then x / 0.5."""

import torch
from torch.fx import replace_pattern
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

aten = torch.ops.aten


def rewrite(module, name, pattern, replacement):
    with GraphTransformObserver(module, name):
        replace_pattern(module, pattern, replacement)


def add_to_mul(module):
    rewrite(module, "add_to_mul", lambda x: aten.add.Tensor(x, x), lambda x: aten.mul.Tensor(x, 2))


def mul_to_div(module):
    rewrite(
        module, "mul_to_div", lambda x: aten.mul.Tensor(x, 2), lambda x: aten.div.Tensor(x, 0.5)
    )
