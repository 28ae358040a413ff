"""An op that a checkpoint recomputes in the backward graph keeps its region and its line."""

import torch
from torch.fx.traceback import annotate
from torch.utils.checkpoint import checkpoint

from conformance import Case, Node

GATE = {"pp_stage": 0, "part": "gate"}


class Gate(torch.nn.Module):
    def forward(self, x):
        with annotate({"part": "gate"}):
            y = x.sigmoid()
        return y.sin()


class Checkpointed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = Gate()

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = checkpoint(self.gate, x, use_reentrant=False)
        return y - 1


case = Case(
    model=Checkpointed,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    expect=[
        Node("sigmoid", annotation=GATE, line="y = x.sigmoid()", modules=["gate"]),
        Node("sigmoid", stage=["partitioned", "post_grad"], graph="backward", count=1),
        Node("sigmoid", stage="joint", recompute="PREFER_RECOMPUTE"),
        Node("sub", stage="joint", source="y - 1", recompute=""),
        Node("sin", count=1, annotation={"pp_stage": 0}),
        Node("cos", stage=["joint", "partitioned", "post_grad"], annotation={"pp_stage": 0}),
        Node("sub", source="y - 1", count=1, annotation={}),
    ],
)
