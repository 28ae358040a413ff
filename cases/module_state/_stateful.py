"""A module with each kind of tensor state, and a backend that keeps what Dynamo compiles."""

import torch


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3))
        self.register_buffer("shift", torch.randn(5))
        self.table = torch.randn(7)

    def forward(self, x):
        return x * self.weight.sum() + self.shift.sum() + self.table.sum()


class KeepGraphs:
    """A backend: `graphs` has one entry for each compilation."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, _inputs):
        self.graphs.append(module.graph)
        return module.forward
