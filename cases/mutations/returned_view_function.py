"""A returned view of a tensor that was written in place is not credited to a later function."""

import torch

from conformance import Case, Node


class TopRowsAndDouble(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        y.relu_()
        return y.narrow(0, 0, 2), x * 2


case = Case(
    model=TopRowsAndDouble,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_nonstrict"],
    expect=[Node("slice", stage="decomposed", count=1, source_fn="narrow")],
)
