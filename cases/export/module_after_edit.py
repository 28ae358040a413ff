"""An exported module whose graph is edited and recompiled gives eager's results when called."""

import torch

from conformance import Case, Node


class Doubling(torch.nn.Module):
    def forward(self, x):
        return (x + x).sin()


def edit(model, args):
    module = torch.export.export(model, args).module()
    yield "exported", module
    (node,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor)
    node.target, node.args = torch.ops.aten.mul.Tensor, (node.args[0], 2)
    module.recompile()
    yield "edited", module


case = Case(
    model=Doubling,
    inputs=lambda: (torch.randn(3),),
    flows=[edit],
    expect=[Node("mul", stage="edited", line="return (x + x).sin()")],
)
