"""`unflatten` rebuilds a submodule of a block whose `forward` is wrapped by `annotate_fn`."""

import torch
from _exported import PART_AS_EAGER, unflatten
from torch.fx.traceback import annotate_fn

from conformance import Probe


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.base = torch.nn.Linear(3, 3)

    def forward(self, x):
        return self.base(x)


def make_annotated():
    block = Block()
    block.forward = annotate_fn({"pp_stage": 0})(block.forward)
    return block


case = Probe(
    run=lambda: unflatten(make_annotated(), "block.base", strict=True),
    expected=PART_AS_EAGER,
)
