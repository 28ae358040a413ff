"""The `copy_` that writes a mutated input back names the line that mutated it."""

import torch

from conformance import Case, Node


class Double(torch.nn.Module):
    def forward(self, x):
        x.mul_(2)
        return x + 1


case = Case(
    model=Double,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[Node("aten.copy_", stage=["joint", "post_grad"], count=1, line="x.mul_(2)")],
)
