"""A tensor subclass that `forward` builds and returns survives decomposition, and save and load."""

import torch
from torch.testing._internal.two_tensor import TwoTensor

from conformance import Case, Node


class PairOfSines(torch.nn.Module):
    def forward(self, x, y):
        return TwoTensor(x, y).sin()


case = Case(
    model=PairOfSines,
    inputs=lambda: (torch.randn(3), torch.randn(3)),
    pipelines=["eager", "export_nonstrict"],
    expect=[
        Node("aten.sin", stage=["captured", "reloaded"], count=1),
        Node("aten.sin", stage="decomposed", count=2),
    ],
)
