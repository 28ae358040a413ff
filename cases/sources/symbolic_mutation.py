"""Without Dynamo too, the `copy_` that writes a mutated input back names the line that wrote."""

import torch

from conformance import Case, Node


class Double(torch.nn.Module):
    def forward(self, x, y):
        x.mul_(2)
        return x + y


case = Case(
    model=Double,
    inputs=lambda: (torch.randn(4, 3), torch.randn(4, 3)),
    pipelines=["eager", "symbolic"],
    expect=[
        Node(["mul_", "mul"], count=1, line="x.mul_(2)"),
        Node("add", count=1, line="return x + y"),
        Node("aten.copy_", stage="aot", count=1, line="x.mul_(2)"),
    ],
)
