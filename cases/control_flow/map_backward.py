"""The backward of `map` has the region around the call, inside its subgraphs too."""

import torch
from torch._higher_order_ops import map as map_rows
from torch.fx.traceback import annotate

from conformance import Case, Node


def per_row(row):
    return row.sin()


class RowByRow(torch.nn.Module):
    def forward(self, rows):
        with annotate({"pp_stage": 0}):
            y = map_rows(per_row, rows)
        return y - 1


case = Case(
    model=RowByRow,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node("cos", stage="joint", count=1)],
)
