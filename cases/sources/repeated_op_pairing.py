"""When an op runs twice, `seq_nr` pairs each backward node with the right one of the two calls."""

import torch

from conformance import Case, Node

BACKWARD = {"stage": ["joint", "partitioned", "post_grad"], "phase": "backward"}


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(3, 5)
        self.second = torch.nn.Linear(5, 2)

    def forward(self, x):
        x = self.first(x)
        x = x.sin()
        return self.second(x)


case = Case(
    model=TwoLayers,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "aot_joint", "inductor"],
    stages=["joint"],
    expect=[
        # The input needs no gradient, so the first layer has only the product for its weight.
        Node("mm", module="first", count=1, backward_of="addmm", **BACKWARD),
        Node("mm", module="second", count=2, backward_of="addmm", **BACKWARD),
        Node("cos", count=1, backward_of="sin", line="x = x.sin()", modules=[], **BACKWARD),
    ],
)
