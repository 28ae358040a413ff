"""The clone that keeps a written input for the backward has the line of the write."""

import torch

from conformance import Case


class Doubles(torch.nn.Module):
    def forward(self, x):
        x.mul_(2)
        return x.sin()


case = Case(
    model=Doubles,
    inputs=lambda: (torch.randn(3, requires_grad=True).clone(),),
    pipelines=["eager", "aot_joint"],
)
