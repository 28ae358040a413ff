"""The backward of `while_loop` has the region around the call, inside its subgraphs too."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


def unfinished(step, x):
    return step < 3


def body(step, x):
    return step + 1, x.sin()


class Loop(torch.nn.Module):
    def forward(self, step, x):
        with annotate({"pp_stage": 0}):
            _, y = torch.while_loop(unfinished, body, (step, x))
        return y - 1


case = Case(
    model=Loop,
    inputs=lambda: (torch.tensor(0), torch.randn(4, 3, requires_grad=True)),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node("cos", stage="joint", count=1)],
)
