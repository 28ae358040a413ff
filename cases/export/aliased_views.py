"""Two inputs that are views of one tensor keep a placeholder and a shape each."""

import torch

from conformance import Case, Node


class Centre(torch.nn.Module):
    def forward(self, table, row):
        return table - row


def table_and_its_row():
    table = torch.randn(4, 3)
    return table, table[1]


case = Case(
    model=Centre,
    inputs=table_and_its_row,
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node(holds="input 0", count=1, value="float32[4, 3]"),
        Node(holds="input 1", count=1, value="float32[3]"),
        Node("sub", count=1, line="return table - row"),
    ],
)
