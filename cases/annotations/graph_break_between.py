"""A graph break between two regions leaves each with its own graph and its own values."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class BreaksBetween(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = x.sin()
        torch._dynamo.graph_break()
        y = y - 1
        with annotate({"pp_stage": 1}):
            return y.tanh()


case = Case(
    model=BreaksBetween,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "inductor"],
    expect=[
        Node("sin", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
        Node("tanh", count=1, annotation={"pp_stage": 1}),
    ],
)
