"""With dynamic shapes the backward is compiled with the forward, and has a mapping of its own."""

import torch

from conformance import Case, Kernel


class Sine(torch.nn.Module):
    def forward(self, x):
        return x.sin().sum(0)


case = Case(
    model=Sine,
    inputs=lambda: (torch.randn(8, 4, requires_grad=True),),
    dynamic=True,
    pipelines=["inductor"],
    expect=[Kernel(["sin", "sum"])],
)
