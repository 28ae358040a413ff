"""An in-place write through `x[0]` is blamed on the line that wrote."""

import torch

from conformance import Case, Node


class ScaleFirstRow(torch.nn.Module):
    def forward(self, x):
        row = x[0]
        row.mul_(2)
        return x + x


case = Case(
    model=ScaleFirstRow,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[Node("aten.copy_", stage=["joint", "post_grad"], count=1, line="row.mul_(2)")],
)
