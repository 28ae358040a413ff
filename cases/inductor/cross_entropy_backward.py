"""The backward of `cross_entropy` keeps its line when Inductor turns its scatter into a where."""

import torch

from conformance import Case, Node


class Loss(torch.nn.Module):
    def forward(self, logits, labels):
        return torch.nn.functional.cross_entropy(logits, labels)


case = Case(
    model=Loss,
    inputs=lambda: (torch.randn(4, 8, requires_grad=True), torch.tensor([1, 5, 2, 7])),
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
    expect=[
        Node(
            "prims.iota",
            stage="post_grad",
            line="return torch.nn.functional.cross_entropy(logits, labels)",
        )
    ],
)
