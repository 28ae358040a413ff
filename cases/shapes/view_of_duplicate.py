"""A view's `val` shares the memory of its input's, after the partitioner removes a duplicate."""

import torch

from conformance import Case, Node


class Twice(torch.nn.Module):
    def forward(self, x):
        return x.sin() + x.sin().t()


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(3, 3, requires_grad=True),),
    pipelines=["aot_joint", "inductor"],
    stop_after=["post_grad"],
    expect=[Node("sin", stage="partitioned", count=1)],
)
