"""The body of a `map` has the region around it, as well as its own."""

import torch
from torch._higher_order_ops import map as map_rows
from torch.fx.traceback import annotate

from conformance import Case, Node


def per_row(row, scale):
    with annotate({"part": "scale"}):
        row = row * scale
    return row.sin()


class RowByRow(torch.nn.Module):
    def forward(self, rows, scale):
        with annotate({"pp_stage": 0}):
            y = map_rows(per_row, rows, scale)
        return y - 1


case = Case(
    model=RowByRow,
    inputs=lambda: (torch.randn(4, 3), torch.randn(3)),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("map_impl", count=1, annotation={"pp_stage": 0}),
        Node("mul", within="map_impl", count=1, annotation={"pp_stage": 0, "part": "scale"}),
        Node("sin", within="map_impl", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
