"""An inner region overrides a key of the outer one, which has its own value back afterwards."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Override(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0, "owner": "outer"}):
            x = x.sin()
            with annotate({"pp_stage": 1}):
                x = x.cos()
            return x.tanh()


case = Case(
    model=Override,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[
        Node("sin", count=1, annotation={"pp_stage": 0, "owner": "outer"}),
        Node("cos", count=1, annotation={"pp_stage": 1, "owner": "outer"}),
        Node("tanh", count=1, annotation={"pp_stage": 0, "owner": "outer"}),
    ],
)
