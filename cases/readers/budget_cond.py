"""A memory budget covers a `cond`, whose backward has subgraphs of its own."""

import torch
from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe


def branch(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


case = Probe(
    run=lambda: compile_with_budget(branch), expected=COMPILES, requires=BUDGET, config=NO_CACHES
)
