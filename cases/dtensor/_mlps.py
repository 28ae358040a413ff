"""Two tensor-parallel MLPs in a row, and the replicated input that they take."""

import torch
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from conformance import Mesh

MESH = Mesh({"dp": 2, "tp": 4})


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
    return parallelize_module(model, mesh["tp"], plan)


def replicated_input(mesh):
    return (DTensor.from_local(torch.randn(4, 8), mesh["tp"], [Replicate()], run_check=False),)
