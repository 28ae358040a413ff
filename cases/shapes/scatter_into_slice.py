"""The `val` of a scatter into a slice has the layout that the kernel gives it."""

import torch

from conformance import Case


class Scatter(torch.nn.Module):
    def forward(self, x, y):
        return x[1:].slice_scatter(y, end=2)


case = Case(
    model=Scatter,
    inputs=lambda: (torch.randn(4), torch.randn(2)),
    pipelines=["eager", "export_nonstrict"],
)
