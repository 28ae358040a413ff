"""The `val` of the backward of a channels-last group norm has the strides of the real result."""

import torch

from conformance import Case


class Normalises(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.group_norm(x.permute(0, 3, 1, 2), 2)


case = Case(
    model=Normalises,
    inputs=lambda: (torch.randn(2, 3, 3, 4, requires_grad=True),),
    pipelines=["aot_joint"],
    requires=["cpu"],
)
