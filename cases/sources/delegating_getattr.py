"""A module that overrides `__getattr__`, as adapters do, has plain paths for its submodules."""

import torch

from conformance import Case, Node


class Adapter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.base = torch.nn.Linear(3, 3)

    def __getattr__(self, name):
        return super().__getattr__(name)

    def forward(self, x):
        return self.base(x)


case = Case(
    model=Adapter,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    expect=[Node("linear", stage="captured", count=1, modules=["base"])],
)
