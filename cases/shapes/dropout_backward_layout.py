"""The `val` of dropout's backward on a transposed tensor has the strides of the real result."""

import torch

from conformance import Case


class Drops(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.dropout(x).t().contiguous()


case = Case(
    model=Drops,
    inputs=lambda: (torch.randn(3, 4, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    requires=["cpu"],
)
