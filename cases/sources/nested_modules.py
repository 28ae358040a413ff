"""`nn_module_stack` lists every module around an op, outermost first, through containers."""

import torch
from torch import nn

from conformance import Case, Node


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def forward(self, x):
        return self.layers(x).sin()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleDict({"encoder": Block()})

    def forward(self, x):
        return self.blocks["encoder"](x).exp()


# A ModuleDict is never called, so it is on no stack.
BLOCK, LAYERS = "blocks.encoder", "blocks.encoder.layers"

case = Case(
    model=Model,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    stages=["reexported", "unflattened"],
    expect=[
        Node(["linear", "addmm"], count=1, modules=[BLOCK, LAYERS, f"{LAYERS}.0"]),
        Node("tanh", count=1, modules=[BLOCK, LAYERS, f"{LAYERS}.1"]),
        Node("sin", count=1, modules=[BLOCK]),
        Node("exp", count=1, modules=[]),
    ],
)
