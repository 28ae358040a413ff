"""The backward of a view keeps its annotation when its gradient was written through a view."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class TwoReaders(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        with annotate({"pp_stage": 1}):
            flat = y.view(2, 6)
        other = y.cos()
        z = flat + 1
        z.t().add_(1)
        return z, other


case = Case(
    model=TwoReaders,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    expect=[
        Node(
            "view",
            stage="joint",
            phase="backward",
            source="flat = y.view(2, 6)",
            annotation={"pp_stage": 1},
        )
    ],
)
