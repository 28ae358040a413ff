"""The `val` of the functional copy into a slice has the layout of the tensor that it gives."""

import torch

from conformance import Case, Node


class Shift(torch.nn.Module):
    def forward(self, x):
        shifted = torch.zeros_like(x)
        shifted[:, 1:] = x[:, :-1]
        return shifted


case = Case(
    model=Shift,
    inputs=lambda: (torch.randn(2, 4),),
    pipelines=["eager", "export_strict"],
    expect=[Node("aten.copy", stage="decomposed", count=1, strides=[4, 1])],
)
