"""A memory budget around the whole forward compiles: the partitioner finds it on every op."""

import torch
from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe

case = Probe(
    run=lambda: compile_with_budget(torch.sin), expected=COMPILES, requires=BUDGET, config=NO_CACHES
)
