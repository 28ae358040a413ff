"""A write through `view` reaches the caller, and its `copy_` names the line that wrote."""

import torch

from conformance import Case, Node


class ShiftFlat(torch.nn.Module):
    def forward(self, x):
        flat = x.view(-1)
        flat.add_(1)
        return x * 3


case = Case(
    model=ShiftFlat,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[Node("aten.copy_", stage=["joint", "post_grad"], count=1, line="flat.add_(1)")],
)
