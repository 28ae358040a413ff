"""The ops of a backward that the model runs itself have their forward op's line and annotation."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


def loss(x):
    with annotate({"part": "loss"}):
        return x.cos().sum()


class Gradient(torch.nn.Module):
    def forward(self, x):
        return torch.func.grad(loss)(x)


case = Case(
    model=Gradient,
    inputs=lambda: (torch.randn(3),),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node("sin", stage="joint", annotation={"part": "loss"})],
)
