"""A memory budget covers a BatchNorm in training, which writes to its buffers."""

import torch
from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe

case = Probe(
    run=lambda: compile_with_budget(torch.nn.BatchNorm2d(2)),
    expected=COMPILES,
    requires=BUDGET,
    config=NO_CACHES,
)
