"""A view that is rebuilt after a write to its base is still the view, not the op that reads it."""

import torch

from conformance import Case, Node


class ReadAfterWrite(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        top = y[:2]
        y.sub_(3)
        return top.sum(0)


case = Case(
    model=ReadAfterWrite,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "aot_joint"],
    expect=[Node("slice", stage=["decomposed", "joint"], line="top = y[:2]", source_fn="getitem")],
)
