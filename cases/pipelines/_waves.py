"""A model with one region that asks for Inductor."""

import torch
from torch.fx.traceback import annotate


class Waves(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(x).sin()
        with annotate({"compile_with_inductor": 0}):
            y = y * 2 + 1
        return y.cos()


def rows():
    return (torch.randn(2, 4),)
