"""A function whose only effect is a mutation is not optimised away."""

import torch

from conformance import Case, Node


def halve(x):
    x.div_(2)


case = Case(
    model=lambda: halve,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[Node("aten.copy_", stage=["joint", "post_grad"], count=1, line="x.div_(2)")],
)
