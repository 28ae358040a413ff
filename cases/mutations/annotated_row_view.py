"""The `copy_` of a write inside a region has the region's annotation, as well as the line."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class ScaleFirstRow(torch.nn.Module):
    def forward(self, x):
        row = x[0]
        with annotate({"pp_stage": 1}):
            row.mul_(2)
        return x + x


case = Case(
    model=ScaleFirstRow,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "aot_joint", "inductor"],
    expect=[
        Node(
            "aten.copy_",
            stage="joint",
            line="row.mul_(2)",
            annotation={"pp_stage": 1},
        ),
    ],
)
