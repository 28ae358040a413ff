"""A namedtuple nested in a dict is flattened in place, before the dict's later values."""

from collections import namedtuple

import torch

from conformance import Case, Node

Point = namedtuple("Point", ["x", "y"])


class Scaled(torch.nn.Module):
    def forward(self, batch):
        difference = batch["point"].x - batch["point"].y
        return difference * batch["scale"]


case = Case(
    model=Scaled,
    inputs=lambda: ({"point": Point(torch.randn(3), torch.randn(2, 3)), "scale": torch.randn(1)},),
    expect=[
        Node(holds="input 1", count=1, value="float32[2, 3]"),
        Node(holds="input 2", count=1, value="float32[1]"),
        Node("mul", count=1, line='return difference * batch["scale"]'),
    ],
)
