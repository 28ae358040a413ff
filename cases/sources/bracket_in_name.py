"""A module that has a bracket in its name has a plain path."""

import torch

from conformance import Case, Node


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleDict({"up[0]": torch.nn.Linear(3, 3)})

    def forward(self, x):
        return self.experts["up[0]"](x)


case = Case(
    model=Experts,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["export_strict", "export_nonstrict"],
    stop_after=["captured"],
    expect=[Node("linear", count=1, modules=["experts.up[0]"])],
)
