"""A module with two names still has its own parameters after joint capture, and trains."""

import torch

from conformance import Case, Node


class TwoNames(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(3, 3)
        self.second = self.first

    def forward(self, x):
        return self.second(self.first(x))


case = Case(
    model=TwoNames,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "aot_joint"],
    expect=[Node(["linear", "addmm"], count=2, source_fn="Linear")],
)
