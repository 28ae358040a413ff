"""When `make_fx` traces real tensors, the `val` of a view is still a view of its input's."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from conformance import Case, Node


def trace(model, args):
    yield "traced", make_fx(model)(*args)


def second_row(x):
    return x[1].sin()


case = Case(
    model=lambda: second_row,
    inputs=lambda: (torch.randn(2, 3),),
    flows=[trace],
    expect=[Node("select", stage="traced", value="float32[3]")],
)
