"""Inductor fuses a product and a sum, and a pass of the user's loses a stack trace."""

import torch

from conformance import Case


class Model(torch.nn.Module):
    def forward(self, x, weight):
        product = x @ weight
        return product + x


def forget_line(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        del node.meta["stack_trace"]


case = Case(
    model=Model,
    inputs=lambda: (torch.randn(4, 4, requires_grad=True), torch.randn(4, 4)),
    pipelines=["aot_joint", "inductor"],
    passes={"joint": [forget_line]},
)
