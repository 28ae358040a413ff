"""An op inside the `wrap` higher-order op keeps its own line when the body is inlined."""

import torch
from torch._higher_order_ops.wrap import wrap

from conformance import Case, Node


def body(x):
    return x.sin()


class Wrapped(torch.nn.Module):
    def forward(self, x):
        return wrap(body, x)


case = Case(
    model=Wrapped,
    inputs=lambda: (torch.randn(3),),
    pipelines=["dynamo", "aot_joint"],
    expect=[Node("sin", line="return x.sin()")],
)
