"""A dimension declared as twice another needs no runtime assert, and other sizes run."""

import torch
from torch.export import Dim

from conformance import Case, Node


class AddEveryOther(torch.nn.Module):
    def forward(self, x, y):
        return x + y[::2]


length = Dim("length", min=2, max=16)

case = Case(
    model=AddEveryOther,
    inputs=lambda: (torch.randn(3), torch.randn(6)),
    more_inputs=[lambda: (torch.randn(5), torch.randn(10))],
    dynamic_shapes={"x": {0: length}, "y": {0: 2 * length}},
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[
        Node("aten.add", count=1, line="return x + y[::2]"),
        Node("aten._assert_scalar", count=0),
    ],
)
