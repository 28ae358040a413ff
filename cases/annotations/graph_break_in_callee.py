"""A region covers both graphs of a module that is called inside it and breaks."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Breaks(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.tanh()


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Breaks()

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.inner(x)
        return y - 1


case = Case(
    model=Outer,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo"],
    expect=[
        Node(["sin", "tanh"], count=2, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
