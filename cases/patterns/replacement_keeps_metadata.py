"""The node that `replace_pattern` puts in has the metadata of the one that it replaces."""

import torch
from _rewrites import add_to_mul
from torch.fx.traceback import annotate

from conformance import Case, Node


class Twice(torch.nn.Module):
    def forward(self, x):
        y = x.tanh()
        with annotate({"pp_stage": 1}):
            return y + y


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "aot_joint"],
    passes={"export_strict:captured": [add_to_mul], "joint": [add_to_mul]},
    expect=[
        Node(
            "mul",
            stage="pass:add_to_mul",
            count=1,
            line="return y + y",
            annotation={"pp_stage": 1},
            value="float32[4, 3]",
        ),
    ],
)
