"""Two calls of one module have two numbers in the module stack, which `unflatten` reads."""

import torch

from conformance import Case, Node


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.squash = torch.nn.Tanh()

    def forward(self, x):
        once = self.squash(x)
        return self.squash(once)


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["dynamo", "export_strict", "export_nonstrict"],
    expect=[
        Node("tanh", stage="export_nonstrict:captured", source="once = ", calls=[0]),
        Node("tanh", stage="export_nonstrict:captured", source="return", calls=[1]),
    ],
)
