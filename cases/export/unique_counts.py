"""Each result of an op whose sizes depend on data can be traced back to that op."""

import torch

from conformance import Case


class Unique(torch.nn.Module):
    def forward(self, x):
        return torch.unique(x)


case = Case(
    model=Unique,
    inputs=lambda: (torch.tensor([1, 3, 1]),),
    pipelines=["eager", "export_nonstrict"],
)
