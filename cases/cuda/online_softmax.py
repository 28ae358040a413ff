"""On a GPU, Inductor finds a softmax's maximum and sum in one op, which has the softmax's line."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

SOFTMAX = {"line": "y = self.softmax(x)", "annotation": {"pp_stage": 0}, "modules": ["softmax"]}


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.softmax = torch.nn.Softmax(-1)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.softmax(x)
        return y.sin()


case = Case(
    model=Normalised,
    inputs=lambda: (torch.randn(4, 64, requires_grad=True),),
    pipelines=["inductor"],
    expect=[
        Node("prepare_softmax_online", stage="post_grad", count=1, device="cuda", **SOFTMAX),
        Node("amax", stage="post_grad", count=1, device="cpu", **SOFTMAX),
    ],
)
