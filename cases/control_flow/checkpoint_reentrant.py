"""A reentrant checkpoint, which eager runs as a custom Function, keeps its regions too."""

import torch
from torch.fx.traceback import annotate
from torch.utils.checkpoint import checkpoint

from conformance import Case, Node


def gate(x):
    with annotate({"part": "gate"}):
        y = x.sigmoid()
    return y.sin()


class Checkpointed(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = checkpoint(gate, x, use_reentrant=True)
        return y - 1


case = Case(
    model=Checkpointed,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[
        Node("sigmoid", annotation={"pp_stage": 0, "part": "gate"}),
        Node("sigmoid", stage="partitioned", graph="backward", count=1),
        Node("cos", stage=["joint", "partitioned"], count=1, annotation={"pp_stage": 0}),
        Node("sub", source="y - 1", count=1, annotation={}),
    ],
)
