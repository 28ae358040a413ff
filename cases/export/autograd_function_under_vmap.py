"""The `autograd.Function` that `TransformGetItemToIndex` makes of an index exports under `vmap`."""

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

from conformance import Case, Node


class Lookup(torch.nn.Module):
    def forward(self, table, positions):
        with TransformGetItemToIndex():
            return torch.vmap(lambda position: table[position])(positions)


case = Case(
    model=Lookup,
    inputs=lambda: (torch.randn(5), torch.tensor([3, 0, 4])),
    pipelines=["eager", "export_nonstrict"],
    expect=[
        Node(
            "aten.index",
            stage="decomposed",
            count=1,
            line="return torch.vmap(lambda position: table[position])(positions)",
            value="float32[3]",
        )
    ],
)
