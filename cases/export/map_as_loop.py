"""The loop into which Inductor turns `map` has the line of that call."""

import torch
from functorch.experimental.control_flow import map as map_rows

from conformance import Case


class SineOfRows(torch.nn.Module):
    def forward(self, rows):
        return map_rows(lambda row: row.sin(), rows)


case = Case(
    model=SineOfRows,
    inputs=lambda: (torch.randn(3, 2),),
    config={"dynamo.capture_scalar_outputs": True},
    pipelines=["inductor"],
    stop_after=["post_grad"],
)
