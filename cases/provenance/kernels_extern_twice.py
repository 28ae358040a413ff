"""An extern kernel that is called twice has a mapping for each call."""

import torch

from conformance import Case, Kernel


class TwoProducts(torch.nn.Module):
    def forward(self, x, w, v):
        hidden = x @ w
        return hidden @ v


case = Case(
    model=TwoProducts,
    inputs=lambda: (torch.randn(4, 3), torch.randn(3, 5), torch.randn(5, 2)),
    pipelines=["eager", "inductor"],
    # One entry for both calls would read ["mm", "mm"].
    expect=[Kernel(["mm"], kind="extern")],
)
