"""Modules whose Python state changes between calls."""

import torch
from _stateful import KeepGraphs


class Factors(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factors = [2, 3]

    def forward(self, x):
        for factor in self.factors:
            x = x * factor
        return x


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def compiled(model):
    """A function that calls the compiled model on 1, and counts the compilations so far."""
    backend = KeepGraphs()
    optimized = torch.compile(model, backend=backend, fullgraph=True)
    return lambda: {"result": optimized(torch.ones(())).item(), "compilations": len(backend.graphs)}
