"""Inductor compiles `map`, which it lowers to a loop, with no further configuration."""

import torch
from functorch.experimental.control_flow import map as map_rows

from conformance import Case, Node


class SineOfRows(torch.nn.Module):
    def forward(self, rows):
        return map_rows(lambda row: row.sin(), rows)


case = Case(
    model=SineOfRows,
    inputs=lambda: (torch.randn(3, 2),),
    pipelines=["eager", "inductor"],
    expect=[Node("sin", count=1, line="return map_rows(lambda row: row.sin(), rows)")],
)
