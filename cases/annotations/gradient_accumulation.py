"""The add that sums two gradients of one tensor has no region, as `annotate` documents."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

WITH_BACKWARD = ["joint", "partitioned", "post_grad"]


class UsedTwice(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            return x.sin() * x.exp()


case = Case(
    model=UsedTwice,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint", "inductor"],
    expect=[
        Node("add", stage=WITH_BACKWARD, phase="backward", count=1, annotation={}),
        Node(["mul", "cos"], stage=WITH_BACKWARD, phase="backward", annotation={"pp_stage": 0}),
    ],
)
