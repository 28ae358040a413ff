"""Later stages keep a key that a pass adds to the `custom` of an input or of a lifted constant."""

import torch

from conformance import Case, Node


class Wave(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.phase = torch.ones(3)

    def forward(self, x):
        return x + self.phase


def shard(module):
    for node in module.graph.find_nodes(op="placeholder"):
        node.meta["custom"] = {"sharding": "rows"}


EXPORTED = ["export_strict:pass:shard", "decomposed", "reloaded"]

case = Case(
    model=Wave,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["export_strict", "aot_joint", "inductor"],
    stop_after=["post_grad"],
    passes={"captured": [shard], "pre_grad": [shard]},
    expect=[Node("input", stage=EXPORTED, count=2, annotation={"sharding": "rows"})],
    upstream=["https://github.com/pytorch/pytorch/issues/151476"],
)
