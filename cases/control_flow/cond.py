"""The branches of a `cond` have the region around it, and do not share their own."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


def if_positive(x):
    with annotate({"branch": "positive"}):
        return x.sin()


def otherwise(x):
    return x.tanh()


class Branches(torch.nn.Module):
    def forward(self, x):
        positive = x.sum() > 0
        with annotate({"pp_stage": 0}):
            y = torch.cond(positive, if_positive, otherwise, (x,))
        return y - 1


case = Case(
    model=Branches,
    inputs=lambda: (torch.rand(4, 3),),
    more_inputs=[lambda: (-torch.rand(4, 3),)],
    expect=[
        Node("gt", count=1, annotation={}),
        Node("cond", count=1, annotation={"pp_stage": 0}),
        Node("sin", within="cond", count=1, annotation={"pp_stage": 0, "branch": "positive"}),
        Node("tanh", within="cond", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
