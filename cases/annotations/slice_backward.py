"""The gradient of a slice has its region and line, as has the `slice_scatter` made of it."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class FirstColumns(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            return x[:, :2].sin()


case = Case(
    model=FirstColumns,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint", "inductor"],
    expect=[
        Node(
            "slice_backward",
            stage=["joint", "partitioned"],
            count=1,
            annotation={"pp_stage": 0},
            line="return x[:, :2].sin()",
        ),
    ],
)
