"""A returned view of a tensor that was written in place still names the line that made it."""

import torch

from conformance import Case, Node


class TopRows(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        y.relu_()
        return y[:2]


case = Case(
    model=TopRows,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "aot_joint"],
    expect=[Node("slice", stage=["decomposed", "joint"], count=1, line="return y[:2]")],
)
