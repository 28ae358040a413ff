"""A fallback kernel is mapped to its own node, and the kernel before it to the nodes it fuses."""

import torch

from conformance import Case, Kernel


class Products(torch.nn.Module):
    def forward(self, x):
        return x.sin().exp().cumprod(0)


case = Case(
    model=Products,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["inductor"],
    expect=[Kernel(["sin", "exp"], device="cpu"), Kernel(["cumprod"], device="cpu")],
)
