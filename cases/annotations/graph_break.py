"""A region goes on in the graph that resumes after a break directly inside it."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class BreaksInside(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = x.sin()
            torch._dynamo.graph_break()
            y = y.tanh()
        return y - 1


case = Case(
    model=BreaksInside,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo"],
    expect=[
        Node(["sin", "tanh"], count=2, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
