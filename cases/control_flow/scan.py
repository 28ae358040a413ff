"""The step function of a `scan` has the region around it, as well as its own."""

import torch
from torch._higher_order_ops import scan
from torch.fx.traceback import annotate

from conformance import Case, Node


def step(state, row):
    with annotate({"part": "state"}):
        state = state + row
    return state, state.sin()


class Recurrence(torch.nn.Module):
    def forward(self, state, rows):
        with annotate({"pp_stage": 0}):
            state, outputs = scan(step, state, rows)
        return outputs - state


case = Case(
    model=Recurrence,
    inputs=lambda: (torch.randn(3), torch.randn(4, 3)),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("scan", count=1, annotation={"pp_stage": 0}),
        Node("add", within="scan", count=1, annotation={"pp_stage": 0, "part": "state"}),
        Node("sin", within="scan", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
