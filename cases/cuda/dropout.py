"""Dropout, which is one fused kernel on a GPU, and its backward have the line and the region."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

DROPOUT = {"line": "y = self.dropout(x)", "annotation": {"pp_stage": 0}}


class Dropped(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.25)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = self.dropout(x)
        return y.sin()


case = Case(
    model=Dropped,
    inputs=lambda: (torch.randn(4, 8, requires_grad=True),),
    pipelines=["export_nonstrict", "aot_joint", "inductor"],
    expect=[
        Node("native_dropout", stage=["joint", "post_grad"], count=1, **DROPOUT),
        Node("native_dropout", stage="decomposed", count=1, device="cuda", **DROPOUT),
        Node("native_dropout_backward", stage="joint", backward_of="native_dropout", **DROPOUT),
    ],
)
