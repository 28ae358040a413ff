"""A module reached through a slice of a ModuleList keeps its index in the whole list."""

import torch
from torch import nn

from conformance import Case, Node


class Tail(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.ReLU(), nn.Linear(3, 3), nn.Tanh()])

    def forward(self, x):
        for layer in self.layers[1:]:
            x = layer(x)
        return x


case = Case(
    model=Tail,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node(["linear", "addmm"], count=1, modules=["layers.1"]),
        Node("tanh", count=1, modules=["layers.2"]),
    ],
)
