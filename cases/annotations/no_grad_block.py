"""Ops under `no_grad` keep their own line and annotation in the subgraph that export makes."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Block(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 1}), torch.no_grad():
            y = torch.mm(x, x)
        return y.float().sin()


# Not `decomposed`, where the rules meet the known defect of export's mode wrappers.
STAGES = ["captured", "reloaded"]

case = Case(
    model=Block,
    inputs=lambda: (torch.randn(3, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    expect=[
        Node("mm", stage=STAGES, count=1, line="y = torch.mm(x, x)", annotation={"pp_stage": 1})
    ],
)
