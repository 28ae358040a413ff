"""With dynamic shapes, an op on a float attribute of a module keeps its line."""

import torch

from conformance import Case, Node


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 0.3

    def forward(self, x):
        return x.sin() * self.scale


case = Case(
    model=Scaled,
    inputs=lambda: (torch.randn(4, 3),),
    dynamic=True,
    pipelines=["inductor"],
    stop_after=["post_grad"],
    expect=[Node("mul", stage="post_grad", line="return x.sin() * self.scale")],
)
