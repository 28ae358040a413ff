"""On a GPU, Inductor makes a convolution's bias gradient a sum, which is still that layer's."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

LAYER = {"annotation": {"pp_stage": 0}, "modules": ["conv"], "backward_of": "convolution"}


class Convolved(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(4, 8, 3)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.conv(x)
        return y.sin()


case = Case(
    model=Convolved,
    inputs=lambda: (torch.randn(2, 4, 6, 6),),
    pipelines=["inductor"],
    expect=[
        Node("convolution_backward", stage="post_grad", count=1, **LAYER),
        Node("sum", stage="post_grad", count=1, device="cuda", **LAYER),
        Node("sum", stage="post_grad", count=0, device="cpu"),
    ],
)
