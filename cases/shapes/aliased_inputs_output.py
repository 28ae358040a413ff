"""A row of one input keeps its shape when another view of the same flat buffer is written to."""

import torch

from conformance import Case, Node


class DoubleThenRead(torch.nn.Module):
    def forward(self, table, tail):
        table.mul_(2)
        return tail[0]


def views_of_a_flat_buffer():
    table = torch.randn(12).view(4, 3)
    return table, table[1:]


case = Case(
    model=DoubleThenRead,
    inputs=views_of_a_flat_buffer,
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node(["getitem", "select"], stage="captured", count=1, value="float32[3]")],
)
