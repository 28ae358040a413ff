"""Every piece of a decomposed op has a `from_node` chain that leads back to the user's call."""

import torch

from conformance import Case, Node


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(x).sin()


# One entry for each time that torch traced or copied the graph.
PIECES = {"op": ["permute", "t", "addmm"], "phase": "forward", "count": 2}

case = Case(
    model=Layer,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node(**PIECES, stage="export_strict:decomposed", provenance=["create linear"] * 4),
        Node(**PIECES, stage="export_nonstrict:decomposed", provenance=["create linear"] * 2),
        Node(**PIECES, stage="joint", provenance=["create linear"]),
        Node("sin", stage="joint", count=1, provenance=["create sin"]),
    ],
)
