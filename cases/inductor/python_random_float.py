"""A float from Python's `random` reaches the graph with its value, and with the declared dtype."""

import random

import torch

from conformance import Case


class Jitter(torch.nn.Module):
    def forward(self, x):
        return x * random.uniform(0.5, 1.5)


case = Case(model=Jitter, inputs=lambda: (torch.randn(4, 3),))
