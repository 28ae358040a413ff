"""Save and load keep a key that a pass adds to the `custom` of each result of one op."""

import operator

import torch

from conformance import Case, Node


class Gate(torch.nn.Module):
    def forward(self, x):
        values, gates = x.split(2)
        return values * gates


def place(module):
    for node in module.graph.find_nodes(op="call_function", target=operator.getitem):
        node.meta["custom"] = {"placement": "host"}


EXPORTED = ["pass:place", "reloaded"]

case = Case(
    model=Gate,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["export_strict"],
    passes={"captured": [place]},
    expect=[Node("getitem", stage=EXPORTED, count=2, annotation={"placement": "host"})],
)
