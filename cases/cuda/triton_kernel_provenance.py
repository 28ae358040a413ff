"""A Triton kernel maps to all the nodes that it fuses, and a matrix product to its one node."""

import torch

from conformance import Case, Kernel


class Activated(torch.nn.Module):
    def forward(self, x, w):
        product = x @ w
        return product.sin().relu()


case = Case(
    model=Activated,
    inputs=lambda: (torch.randn(16, 32), torch.randn(32, 16)),
    pipelines=["eager", "inductor"],
    requires=["cuda"],
    expect=[Kernel(["mm"], kind="extern"), Kernel(["sin", "relu"], kind="generated")],
)
