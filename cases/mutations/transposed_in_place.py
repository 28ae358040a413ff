"""`t_()` changes a tensor's shape, and not that in the `example_value` of the node that made it."""

import torch

from conformance import Case, Node


class Transposing(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        y.t_()
        return y.cos()


case = Case(
    model=Transposing,
    inputs=lambda: (torch.randn(2, 3),),
    pipelines=["dynamo", "export_nonstrict"],
    expect=[Node("sin", value="float32[2, 3]")],
)
