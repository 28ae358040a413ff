"""On a GPU, Inductor splits a Linear into a product and an add, and both are still that layer's."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

FORWARD = {"stage": "post_grad", "graph": "forward", "count": 1}
LAYER = {"line": "y = self.linear(x.cos())", "annotation": {"pp_stage": 0}, "modules": ["linear"]}


class Activated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.linear(x.cos())
        return y.relu()


case = Case(
    model=Activated,
    inputs=lambda: (torch.randn(4, 8, requires_grad=True),),
    pipelines=["inductor"],
    expect=[
        Node("mm", device="cuda", **FORWARD, **LAYER),
        Node("add", device="cuda", **FORWARD, **LAYER),
        Node("addmm", device="cpu", **FORWARD, **LAYER),
    ],
)
