"""What `get_source_partitions` makes of one Linear that is called twice."""

import torch
from torch.fx.passes.utils.source_matcher_utils import get_source_partitions

ONE_PER_CALL = [["aten.linear.default"], ["aten.linear.default"]]


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(self.linear(x).sin())


def partitions(sources, *, strict):
    """The ops of each partition."""
    graph = torch.export.export(Twice(), (torch.randn(4, 3),), strict=strict).graph
    return [
        [str(node.target) for node in partition.nodes if node.op == "call_function"]
        for found in get_source_partitions(graph, sources).values()
        for partition in found
    ]
