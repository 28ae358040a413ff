"""Every op that an annotated op decomposes into has its region, and its neighbours have none."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

DECOMPOSED = ["decomposed", "post_grad"]


class Activation(torch.nn.Module):
    def forward(self, x):
        x = x.sin()
        with annotate({"quantize": "int8"}):
            y = torch.nn.functional.hardswish(x)
        return y.cos()


case = Case(
    model=Activation,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "export_nonstrict", "inductor"],
    expect=[
        Node("hardswish", stage="captured", count=1, annotation={"quantize": "int8"}),
        Node(["add", "mul", "div"], stage=DECOMPOSED, count=3, annotation={"quantize": "int8"}),
        Node(["sin", "cos"], count=2, annotation={}),
    ],
)
