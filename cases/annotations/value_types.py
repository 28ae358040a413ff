"""Strings, numbers, `None`, lists and dicts come through as they are, also after save and load."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

SETTINGS = {"name": "q", "scale": 0.5, "on": True, "group": None, "axes": [0, 1], "by": {"tp": 2}}


class Configured(torch.nn.Module):
    def forward(self, x):
        with annotate(SETTINGS):
            y = x.sin()
        return y - 1


case = Case(
    model=Configured,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[Node("sin", count=1, annotation=SETTINGS), Node("sub", count=1, annotation={})],
)
