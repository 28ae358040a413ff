"""A namedtuple argument becomes one graph input per field, and survives save and load."""

from collections import namedtuple

import torch

from conformance import Case, Node

Point = namedtuple("Point", ["x", "y"])


class Difference(torch.nn.Module):
    def forward(self, point):
        return point.x - point.y


case = Case(
    model=Difference,
    inputs=lambda: (Point(torch.randn(3), torch.randn(2, 3)),),
    expect=[
        Node(holds="input 0", count=1, value="float32[3]"),
        Node(holds="input 1", count=1, value="float32[2, 3]"),
        Node("sub", count=1, line="return point.x - point.y"),
    ],
)
