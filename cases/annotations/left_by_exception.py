"""A region that an exception leaves is over in the handler, while the one around it goes on."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class FallsBack(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            try:
                with annotate({"path": "fast"}):
                    y = x.sin()
                    raise NotImplementedError
            except NotImplementedError:
                y = y.tanh()
        return y - 1


case = Case(
    model=FallsBack,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("sin", count=1, annotation={"pp_stage": 0, "path": "fast"}),
        Node("tanh", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
