"""A key that a pass adds to `custom` is no leak, and later stages keep it."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Wave(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = x.sin()
        return y.exp()


def place(module):
    for node in module.graph.nodes:
        if node.op.startswith("call"):
            node.meta["custom"] = {**node.meta.get("custom", {}), "placed": "npu"}


LATER = ["pass:place", "decomposed", "reloaded", "joint", "partitioned"]

case = Case(
    model=Wave,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["export_strict", "aot_joint"],
    passes={"captured": [place]},
    expect=[Node("sin", stage=LATER, annotation={"pp_stage": 0, "placed": "npu"})],
)
