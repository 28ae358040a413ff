"""A parameter that the model reads through a list is still a parameter once it is exported."""

import torch

from conformance import Case


class Listed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(3))
        self.gains = [self.gain]

    def forward(self, x):
        return x * self.gains[0]


case = Case(
    model=Listed,
    inputs=lambda: (torch.randn(3),),
    pipelines=["export_strict", "export_nonstrict"],
    stop_after=["captured"],
)
