"""When Inductor turns a forward scatter into a where, as in a router's mask, from_node is kept."""

import torch

from conformance import Case


class Router(torch.nn.Module):
    def forward(self, scores):
        best = scores.argmax(1, keepdim=True)
        return torch.zeros_like(scores).scatter(1, best, 1)


case = Case(
    model=Router,
    inputs=lambda: (torch.randn(4, 8),),
    pipelines=["inductor"],
    stop_after=["post_grad"],
)
