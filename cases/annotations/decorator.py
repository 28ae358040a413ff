"""`annotate_fn` marks all of a method, merges with the regions around and in it, and then ends."""

import torch
from torch.fx.traceback import annotate, annotate_fn

from conformance import Case, Node


class Block(torch.nn.Module):
    @annotate_fn({"layer": "block"})
    def forward(self, x):
        y = x.sin()
        with annotate({"fsdp_bucket": 1}):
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
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("sin", annotation={"pp_stage": 0, "layer": "block"}, line="y = x.sin()"),
        Node("tanh", annotation={"pp_stage": 0, "layer": "block", "fsdp_bucket": 1}),
        Node("cos", stage=["joint", "partitioned"], annotation={"pp_stage": 0, "layer": "block"}),
        Node("sub", count=1, annotation={"pp_stage": 0}),
    ],
)
