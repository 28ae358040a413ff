"""A traced training step with a sharded weight annotates the local ops of its backward."""

import torch
from _steps import REQUIRES, Layer, Step, trace
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from conformance import Case, Mesh, Node


def sharded(mesh):
    layer = Layer()
    weight = distribute_tensor(layer.weight.detach(), mesh, [Shard(1)], src_data_rank=None)
    layer.weight = torch.nn.Parameter(weight)
    return Step(layer)


case = Case(
    model=sharded,
    inputs=lambda mesh: (
        distribute_tensor(torch.randn(2, 4), mesh, [Replicate()], src_data_rank=None),
    ),
    mesh=Mesh({"tp": 2}),
    requires=REQUIRES,
    flows=[trace],
    expect=[Node("mm", stage="traced", annotations=[{"part": "layer"}] * 2)],
)
