"""With dynamic shapes, a memory budget covers arithmetic on a float attribute."""

import torch
from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 0.3

    def forward(self, x):
        return x.sin() * self.scale


case = Probe(
    run=lambda: compile_with_budget(Scaled(), dynamic=True),
    expected=COMPILES,
    requires=BUDGET,
    config=NO_CACHES,
)
