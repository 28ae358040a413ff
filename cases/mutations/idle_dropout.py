"""Outside training, dropout returns its input, and so its `val` shares the input's memory."""

import torch

from conformance import Case, Node


def idle_dropout(x):
    return torch.nn.functional.dropout(x.sin(), training=False).cos()


case = Case(
    model=lambda: idle_dropout,
    inputs=lambda: (torch.randn(2, 3),),
    pipelines=["dynamo", "export_nonstrict"],
    expect=[Node("dropout", stage="captured", value="float32[2, 3]")],
)
