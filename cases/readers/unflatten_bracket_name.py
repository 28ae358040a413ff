"""`unflatten` rebuilds a submodule that has a bracket in its name."""

import torch
from _exported import PART_AS_EAGER, unflatten

from conformance import Probe


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleDict({"up[0]": torch.nn.Linear(3, 3)})

    def forward(self, x):
        return self.experts["up[0]"](x)


case = Probe(
    run=lambda: unflatten(Experts(), "block.experts.up[0]", strict=True), expected=PART_AS_EAGER
)
