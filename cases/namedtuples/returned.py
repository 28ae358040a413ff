"""A returned namedtuple keeps its type, and its fields are the graph's outputs in order."""

from collections import namedtuple

import torch

from conformance import Case, Node

Polar = namedtuple("Polar", ["sine", "cosine"])


class Split(torch.nn.Module):
    def forward(self, x):
        sine = x.sin()
        return Polar(sine, x.cos())


case = Case(
    model=Split,
    inputs=lambda: (torch.randn(2, 3),),
    expect=[
        Node("sin", count=1, line="sine = x.sin()"),
        Node("cos", count=1, line="return Polar(sine, x.cos())"),
        Node("output", stage="joint", descriptor="output 0, output 1"),
    ],
)
