"""The `val` of a padding by a negative, symbolic amount has the strides of the real result."""

import torch

from conformance import Case, Node


def first_three_columns(x):
    return torch.constant_pad_nd(x.t(), (0, 3 - x.size(0)))


case = Case(
    model=lambda: first_three_columns,
    inputs=lambda: (torch.randn(5, 4),),
    dynamic=True,
    pipelines=["dynamo"],
    expect=[Node("constant_pad_nd", stage="captured", count=1)],
)
