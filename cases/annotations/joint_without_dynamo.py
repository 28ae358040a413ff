"""Joint capture of the raw module, without Dynamo, annotates forward and backward nodes."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class TwoStages(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.linear(x)
        with annotate({"pp_stage": 1}):
            y = y.sin()
        return y - 1


case = Case(
    model=TwoStages,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "aot_joint"],
    joint_from="module",
    expect=[
        Node("addmm", count=1, annotation={"pp_stage": 0}),
        Node(["mm", "sum"], phase="backward", count=2, annotation={"pp_stage": 0}),
        Node("sin", count=1, annotation={"pp_stage": 1}),
        Node("cos", phase="backward", count=1, annotation={"pp_stage": 1}),
        Node("sub", count=1, annotation={}),
    ],
)
