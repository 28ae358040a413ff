"""A fused kernel maps to all the nodes that it computes, and an extern kernel to its one node."""

import torch

from conformance import Case, Kernel


class Sandwich(torch.nn.Module):
    def forward(self, x, w):
        before = x.sin().relu()
        product = before @ w
        return product.tanh() * 2


case = Case(
    model=Sandwich,
    inputs=lambda: (torch.randn(4, 3), torch.randn(3, 2)),
    pipelines=["eager", "inductor"],
    expect=[
        Kernel(["sin", "relu"], kind="generated"),
        Kernel(["mm"], kind="extern"),
        Kernel(["tanh", "mul"], kind="generated"),
    ],
)
