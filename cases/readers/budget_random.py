"""A memory budget covers random numbers, whose seeds Inductor makes in one op."""

import torch
from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe


def add_noise(x):
    return x * torch.rand_like(x) + torch.rand_like(x)


case = Probe(
    run=lambda: compile_with_budget(add_noise), expected=COMPILES, requires=BUDGET, config=NO_CACHES
)
