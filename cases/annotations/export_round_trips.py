"""Regions survive decomposition, save and load, re-export, unflatten and joint capture."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Block(torch.nn.Module):
    def forward(self, x):
        with annotate({"fsdp_bucket": 1}):
            y = x.sin()
        return y.tanh()


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.block(x)
        return y - 1


case = Case(
    model=Outer,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "export_strict", "export_nonstrict"],
    stages=["reexported", "unflattened", "joint"],
    expect=[
        Node("sin", count=1, annotation={"pp_stage": 0, "fsdp_bucket": 1}),
        Node("tanh", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
        Node("cos", stage="joint", count=1, annotation={"pp_stage": 0, "fsdp_bucket": 1}),
    ],
)
