"""Two tensor-parallel MLPs in a row, their inputs, and ways to shard them."""

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

from conformance import Mesh

MESH = Mesh({"dp": 2, "tp": 4})
TWO_RANKS = Mesh({"tp": 2}, ranks="real")


class MLP(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 16)
        self.down = torch.nn.Linear(16, 8)

    def forward(self, x):
        return self.down(self.up(x).relu())


class TwoMLPs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = MLP()
        self.second = MLP()

    def forward(self, x):
        return self.second(self.first(x))


def tensor_parallel(model, mesh):
    plan = {"*.up": ColwiseParallel(), "*.down": RowwiseParallel()}
    # Each rank cuts its shard from its own seeded copy: a fake group's scatter can return garbage.
    return parallelize_module(model, mesh["tp"], plan, src_data_rank=None)


def replicated_input(mesh):
    return (DTensor.from_local(torch.randn(4, 8), mesh["tp"], [Replicate()], run_check=False),)


def sequence_parallel(block, mesh):
    """The norm works on a slice of the sequence, and the MLP on a slice of the features."""
    plan = {
        "norm": SequenceParallel(),
        "mlp.up": ColwiseParallel(input_layouts=Shard(1)),
        "mlp.down": RowwiseParallel(output_layouts=Shard(1), use_local_output=False),
    }
    return parallelize_module(block, mesh["tp"], plan)


def sequence_sharded_input(mesh):
    whole = torch.randn(2, 4, 8, requires_grad=True)
    return (distribute_tensor(whole, mesh["tp"], [Shard(1)]),)
