"""The pieces of a decomposed backward op name that op, and the forward call that it belongs to."""

import torch

from conformance import Case, Node

RELU = {"original_aten": "threshold_backward", "source_fn": "ReLU", "modules": ["relu"]}


class FlatRelu(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = torch.nn.ReLU()

    def forward(self, x):
        y = self.relu(x)
        return torch.flatten(y, 1)


case = Case(
    model=FlatRelu,
    inputs=lambda: (torch.randn(4, 2, 3, requires_grad=True),),
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
    expect=[
        Node("where", stage="post_grad", count=1, backward_of="relu", **RELU),
        Node("le", stage="post_grad", count=1, backward_of="relu", **RELU),
        Node("reshape", stage="post_grad", graph="backward", source_fn="flatten", modules=[]),
    ],
)
