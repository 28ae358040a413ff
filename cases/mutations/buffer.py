"""A mutated buffer holds its new value afterwards, and its `copy_` names the mutating line."""

import torch

from conformance import Case, Node


class RunningSum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.randn(3))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x * self.total


case = Case(
    model=RunningSum,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[
        Node("aten.copy_", stage=["joint", "post_grad"], count=1, line="self.total.add_(x.sum(0))")
    ],
)
