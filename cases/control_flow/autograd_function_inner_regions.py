"""Regions written in a custom Function's `forward` and `backward` mark only that half."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        with annotate({"forward_kernel": "sine"}):
            return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        with annotate({"backward_kernel": "cosine"}):
            slope = x.cos()
        return gradient * slope


class Applies(torch.nn.Module):
    def forward(self, x):
        return Sine.apply(x)


case = Case(
    model=Applies,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[
        Node("sin", count=1, annotation={"forward_kernel": "sine"}),
        Node("cos", count=1, annotation={"backward_kernel": "cosine"}),
        Node("mul", count=1, annotation={}),
    ],
)
