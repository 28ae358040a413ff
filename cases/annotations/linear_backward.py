"""The backward nodes of a Linear inside a region have its annotation; a sub outside has none."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

WITH_BACKWARD = ["joint", "partitioned", "post_grad"]
LINEAR = {"annotation": {"pp_stage": 0}, "modules": ["linear"]}


class AnnotatedLinear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.linear(x)
        return y - 1


case = Case(
    model=AnnotatedLinear,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[
        # On a GPU, Inductor makes the addmm an mm and an add.
        Node(["linear", "addmm", "mm"], phase="forward", count=1, **LINEAR),
        Node(phase="backward", stage=WITH_BACKWARD, annotation={"pp_stage": 0}),
        Node("mm", stage=WITH_BACKWARD, phase="backward", count=1, **LINEAR),
        Node("mm", stage=["joint", "partitioned"], count=1, backward_of="addmm"),
        Node("mm", stage="post_grad", count=1, backward_of="addmm", device="cpu"),
        Node("sub", count=1, annotation={}),
    ],
)
