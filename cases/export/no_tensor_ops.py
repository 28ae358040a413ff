"""A model that only reads a size has nothing to compute, and is captured all the same."""

import torch

from conformance import Case, Node


class Width(torch.nn.Module):
    def forward(self, x):
        return x.shape[1] + 1


case = Case(
    model=Width,
    inputs=lambda: (torch.randn(2, 3),),
    pipelines=["eager", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[Node(count=0)],
)
