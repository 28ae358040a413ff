"""The ops of a tensor's hook have the hook's line, and belong to the backward."""

import torch

from conformance import Case, Node


def halve(gradient):
    return gradient / 2


class Hooked(torch.nn.Module):
    def forward(self, x):
        hidden = x.exp()
        hidden.register_hook(halve)
        return hidden.sin()


case = Case(
    model=Hooked,
    inputs=lambda: (torch.randn(3, requires_grad=True),),
    requires=["torch._higher_order_ops.register_hook"],
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node("div", stage="joint", line="return gradient / 2", phase="backward")],
)
