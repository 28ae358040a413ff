"""The forward and backward of a custom `autograd.Function` have the region that applied it."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

WITH_BACKWARD = ["joint", "partitioned", "post_grad"]


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * x.cos()


class Applies(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = Sine.apply(x)
        return y - 1


case = Case(
    model=Applies,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    expect=[
        Node("sin", count=1, annotation={"pp_stage": 0}, line="return x.sin()"),
        Node(["cos", "mul"], stage=WITH_BACKWARD, count=2, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
