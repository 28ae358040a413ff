"""Descriptors tell apart the inputs and outputs of a joint graph, even when all have one shape."""

import torch

from conformance import Case, Node

INPUTS = ["parameter scale", "parameter shift", "buffer mask", "input 0", "input 1"]
OUTPUTS = [
    "output 0",
    "output 1",
    "gradient of parameter scale",
    "gradient of parameter shift",
    "None",  # the buffer has no gradient
    "gradient of input 0",
    "None",  # nor has the second input
]


class Affine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(4))
        self.shift = torch.nn.Parameter(torch.randn(4))
        self.register_buffer("mask", torch.randn(4))

    def forward(self, x, y):
        scaled = x * self.scale
        shifted = (y + self.shift) * self.mask
        return scaled, shifted


case = Case(
    model=Affine,
    inputs=lambda: (torch.randn(4, requires_grad=True), torch.randn(4)),
    pipelines=["eager", "export_strict", "aot_joint"],
    stages=["joint"],
    expect=[
        *(Node(holds=name, stage="joint", count=1, descriptor=name) for name in INPUTS),
        Node("output", stage="joint", descriptor=", ".join(OUTPUTS)),
    ],
)
