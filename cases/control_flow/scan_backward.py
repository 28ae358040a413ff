"""The backward of `scan` has the region around the call, inside its subgraphs too."""

import torch
from torch._higher_order_ops import scan
from torch.fx.traceback import annotate

from conformance import Case, Node


def step(state, row):
    return state + row, (state * row).sin()


class Recurrence(torch.nn.Module):
    def forward(self, state, rows):
        with annotate({"pp_stage": 0}):
            _, y = scan(step, state, rows)
        return y - 1


case = Case(
    model=Recurrence,
    inputs=lambda: (torch.randn(3, requires_grad=True), torch.randn(4, 3, requires_grad=True)),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node("cos", stage="joint", count=1)],
)
