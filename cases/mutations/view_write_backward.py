"""The backward of a write through a view is paired with that write, and has its annotation."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class ScaleRow(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        row = y[1]
        with annotate({"pp_stage": 1}):
            row.mul_(3)
        return y.sin()


case = Case(
    model=ScaleRow,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    expect=[
        Node(
            "mul", stage="joint", phase="backward", source="row.mul_(3)", annotation={"pp_stage": 1}
        )
    ],
)
