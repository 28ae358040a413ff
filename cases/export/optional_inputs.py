"""An optional input that is `None` or left out adds no op, and does not displace the next one."""

import torch

from conformance import Case, Node


class Adjust(torch.nn.Module):
    def forward(self, x, mask=None, bias=None, scale=None):
        if mask is not None:
            x = x.masked_fill(mask, 0)
        if bias is not None:
            x = x + bias
        if scale is not None:
            x = x * scale
        return x


case = Case(
    model=Adjust,
    inputs=lambda: (torch.randn(2, 3), None, torch.randn(3)),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node(count=1, line="x = x + bias"),
        Node(holds="input 2", count=1, value="float32[3]"),
    ],
)
