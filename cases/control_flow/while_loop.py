"""The test and the body of a `while_loop` have the region around it, as well as their own."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


def unfinished(step, x):
    return step < 3


def body(step, x):
    with annotate({"part": "update"}):
        x = x.sin()
    return step + 1, x


class Loop(torch.nn.Module):
    def forward(self, step, x):
        with annotate({"pp_stage": 0}):
            _, y = torch.while_loop(unfinished, body, (step, x))
        return y - 1


case = Case(
    model=Loop,
    inputs=lambda: (torch.tensor(0), torch.randn(4, 3)),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("while_loop", count=1, annotation={"pp_stage": 0}),
        Node("lt", within="while_loop", count=1, annotation={"pp_stage": 0}),
        Node("add", within="while_loop", count=1, annotation={"pp_stage": 0}),
        Node("sin", within="while_loop", count=1, annotation={"pp_stage": 0, "part": "update"}),
        Node("sub", count=1, annotation={}),
    ],
)
