"""A module run by a slice of a Sequential keeps its index in the whole Sequential."""

import torch
from torch import nn

from conformance import Case, Node


class Tail(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.ReLU(), nn.Linear(3, 3), nn.Tanh())

    def forward(self, x):
        return self.layers[1:](x)


# The slice is a new Sequential that has no name, so only the innermost module is pinned.
case = Case(
    model=Tail,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    expect=[
        Node(["linear", "addmm"], module="layers.1", count=1),
        Node("tanh", module="layers.2", count=1),
    ],
)
