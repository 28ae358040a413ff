"""The runtime assert made from `.item()` and `torch._check` has the region that holds them."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Padding(torch.nn.Module):
    def forward(self, x, length):
        with annotate({"moe": "dispatch"}):
            size = length.item()
            torch._check(size >= 2)
            padding = torch.ones(size, device=x.device)
        return torch.cat([x, padding])


case = Case(
    model=Padding,
    inputs=lambda: (torch.randn(4), torch.tensor(3)),
    upstream=["https://github.com/pytorch/pytorch/issues/166906"],
    config={"dynamo.capture_scalar_outputs": True},
    expect=[
        Node(["item", "_local_scalar_dense"], count=1, annotation={"moe": "dispatch"}),
        Node("ge", annotation={"moe": "dispatch"}),
        Node(["_assert_scalar", "_check"], annotation={"moe": "dispatch"}),
        Node("cat", count=1, annotation={}),
    ],
)
