"""Later stages keep a key that a pass adds to the `custom` of a placeholder."""

import torch

from conformance import Case, Node


class Wave(torch.nn.Module):
    def forward(self, x):
        return x.sin()


def shard(module):
    for node in module.graph.find_nodes(op="placeholder"):
        node.meta["custom"] = {"sharding": "rows"}


case = Case(
    model=Wave,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["export_strict", "aot_joint", "inductor"],
    stop_after=["post_grad"],
    passes={"captured": [shard], "pre_grad": [shard]},
    expect=[
        Node(holds="input 0", stage=["pass:shard", "reloaded"], annotation={"sharding": "rows"})
    ],
    upstream=["https://github.com/pytorch/pytorch/issues/151476"],
)
