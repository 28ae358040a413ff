"""The `val` of a group norm of a channels-last tensor has the strides of the real result."""

import torch

from conformance import Case


class Normalises(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.group_norm(x.permute(0, 3, 1, 2), 2)


case = Case(
    model=Normalises,
    inputs=lambda: (torch.randn(2, 3, 3, 4),),
    pipelines=["eager", "dynamo", "export_strict"],
    requires=["cpu"],
)
