"""An op that the min-cut partitioner repeats in the backward graph has its region both times."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

SPLIT = ["partitioned", "post_grad"]


class Pointwise(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = x - 1
        with annotate({"pp_stage": 1}):
            y = y.sin()
        return y.atan()


case = Case(
    model=Pointwise,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint", "inductor"],
    expect=[
        Node("sub", stage=SPLIT, graph="forward", count=1, annotation={"pp_stage": 0}),
        Node("sub", stage=SPLIT, graph="backward", count=1, annotation={"pp_stage": 0}),
        Node("sin", stage=SPLIT, graph="forward", count=1, annotation={"pp_stage": 1}),
        Node("sin", stage=SPLIT, graph="backward", count=1, annotation={"pp_stage": 1}),
        Node("div", stage=SPLIT, graph="backward", count=1, annotation={}),
    ],
)
