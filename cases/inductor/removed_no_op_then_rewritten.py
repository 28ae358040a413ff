"""Inductor removes `* mask` and then rewrites the `cumsum`, whose nodes keep its line."""

import torch

from conformance import Case


class Positions(torch.nn.Module):
    def forward(self, x):
        mask = torch.ones(2, 4, device=x.device)
        positions = torch.cumsum(mask, dim=1)
        return x + positions * mask


case = Case(
    model=Positions,
    inputs=lambda: (torch.randn(2, 4),),
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
)
