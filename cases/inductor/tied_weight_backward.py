"""A backward `mm` keeps its annotation when it is fused with the sum of a weight's gradients."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        with annotate({"part": "body"}):
            return (x @ self.weight) * self.weight.sin()


case = Case(
    model=Tied,
    inputs=lambda: (torch.randn(4, 4),),
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
    expect=[Node("aten.addmm", stage="post_grad", graph="backward", count=1)],
)
