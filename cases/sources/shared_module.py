"""A module with two parents has, at each call, the parent that called it on its stack."""

import torch
from torch import nn

from conformance import Case, Node


class Sine(nn.Module):
    def __init__(self, shared):
        super().__init__()
        self.shared = shared

    def forward(self, x):
        return self.shared(x).sin()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        shared = nn.Linear(3, 3)
        self.left = Sine(shared)
        self.right = Sine(shared)

    def forward(self, x):
        return self.right(self.left(x))


case = Case(
    model=Model,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    expect=[
        Node(["linear", "addmm"], count=2),
        Node("sin", module="left", count=1, modules=["left"]),
        Node("sin", module="right", count=1, modules=["right"]),
        Node(
            "linear",
            stage="export_nonstrict:captured",
            module="right.shared",
            count=1,
            modules=["right", "right.shared"],
        ),
    ],
)
