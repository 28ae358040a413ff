"""A fallback kernel that writes in place is mapped to its node, as any other is."""

import torch

from conformance import Case


class Accumulate(torch.nn.Module):
    def forward(self, x, index):
        return x.sin().scatter_reduce(0, index, x, "prod")


case = Case(
    model=Accumulate,
    inputs=lambda: (torch.randn(4), torch.tensor([0, 2, 2, 1])),
    pipelines=["inductor"],
)
