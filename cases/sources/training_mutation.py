"""In a graph that has a backward, the `copy_` of a mutated buffer names the line that wrote."""

import torch

from conformance import Case, Node


class RunningTotal(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.randn(4))

    def forward(self, x):
        self.total.mul_(0.5)
        return x.sin()


case = Case(
    model=RunningTotal,
    inputs=lambda: (torch.randn(4, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    expect=[Node("aten.copy_", stage="joint", count=1, line="self.total.mul_(0.5)")],
)
