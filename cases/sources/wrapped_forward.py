"""Blocks whose `forward` is wrapped, as by `annotate_fn`, have plain paths for their submodules."""

import torch
from torch.fx.traceback import annotate_fn

from conformance import Case, Node


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(3, 3, bias=False)

    def forward(self, x):
        return self.up(x)


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.block.forward = annotate_fn({"pp_stage": 0})(self.block.forward)

    def forward(self, x):
        return self.block(x)


case = Case(
    model=Stack,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    stop_after=["captured"],
    expect=[Node("linear", stage="captured", count=1, modules=["block", "block.up"])],
)
