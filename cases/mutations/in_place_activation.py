"""The backward of an in-place activation is paired with it, and has its annotation."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Activates(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        with annotate({"pp_stage": 0}):
            return torch.nn.functional.silu(y, inplace=True)


case = Case(
    model=Activates,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    expect=[Node("silu_backward", stage="joint", annotation={"pp_stage": 0})],
)
