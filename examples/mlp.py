"""A model to audit: `conformance audit examples/mlp.py:example`."""

import torch


class MLP(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 16)
        self.down = torch.nn.Linear(16, 8)

    def forward(self, x):
        hidden = self.up(x).sin()
        scaled = hidden / 4
        return self.down(scaled)


def example():
    return MLP(), (torch.randn(4, 8),)
