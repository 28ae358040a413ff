"""`unflatten` rebuilds a submodule of an adapter, which overrides `__getattr__`."""

import torch
from _exported import PART_AS_EAGER, unflatten

from conformance import Probe


class Adapter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.base = torch.nn.Linear(3, 3)

    def __getattr__(self, name):
        return super().__getattr__(name)

    def forward(self, x):
        return self.base(x)


case = Probe(run=lambda: unflatten(Adapter(), "block.base", strict=True), expected=PART_AS_EAGER)
