"""A tensor subclass built in `forward` is one node, and decomposes into an op per inner tensor."""

import torch
from torch.testing._internal.two_tensor import TwoTensor

from conformance import Case, Node


class ScalePair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        # Export traces reads of `.a` and `.b` only for a subclass that it finds in the state.
        self.register_buffer("scales", TwoTensor(torch.randn(3), torch.randn(3)))

    def forward(self, x, y):
        pair = TwoTensor(x, y)
        scaled = pair * self.scales
        return scaled.a - scaled.b


case = Case(
    model=ScalePair,
    inputs=lambda: (torch.randn(3), torch.randn(3)),
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[
        Node("higher_order.flat_apply", stage="captured", count=1, line="pair = TwoTensor(x, y)"),
        Node("higher_order.flat_apply", stage="captured", source_fn="TwoTensor"),
        Node("aten.mul", stage="captured", count=1, line="scaled = pair * self.scales"),
        Node("aten.mul", stage="decomposed", count=2, line="scaled = pair * self.scales"),
        Node("aten.sub", count=1, line="return scaled.a - scaled.b"),
    ],
)
