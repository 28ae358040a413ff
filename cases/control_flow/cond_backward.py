"""The backward `cond`, and the nodes of both its branches, have the forward one's region."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

WITH_BACKWARD = ["joint", "partitioned", "post_grad"]


class Branches(torch.nn.Module):
    def forward(self, x):
        positive = x.sum() > 0
        with annotate({"pp_stage": 0}):
            y = torch.cond(positive, lambda x: x.sin(), lambda x: x.log1p(), (x,))
        return y - 1


case = Case(
    model=Branches,
    inputs=lambda: (torch.rand(4, 3, requires_grad=True),),
    more_inputs=[lambda: (torch.empty(4, 3).uniform_(-0.5, 0).requires_grad_(),)],
    pipelines=["eager", "aot_joint", "inductor"],
    expect=[
        Node("cond", stage=WITH_BACKWARD, count=2, annotation={"pp_stage": 0}),
        Node("cos", stage=WITH_BACKWARD, within="cond", count=1, annotation={"pp_stage": 0}),
        Node("div", stage=WITH_BACKWARD, within="cond", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
