"""A write to one input shows through another that is a view of it."""

import torch

from conformance import Case, Node


class DoubleThenRead(torch.nn.Module):
    def forward(self, table, tail):
        table.mul_(2)
        return tail[0]


def table_and_its_tail():
    table = torch.randn(4, 3)
    return table, table[1:]


case = Case(
    model=DoubleThenRead,
    inputs=table_and_its_tail,
    expect=[Node(["mul", "mul_"], count=1, line="table.mul_(2)")],
)
