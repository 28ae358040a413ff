"""`expand_copy` with `implicit=True` is captured, saved and decomposed, and keeps its line."""

import torch

from conformance import Case, Node


class Repeat(torch.nn.Module):
    def forward(self, x):
        return torch.expand_copy(x, [4, 3], implicit=True)


case = Case(
    model=Repeat,
    inputs=lambda: (torch.randn(1, 3),),
    expect=[
        Node(
            ["expand_copy", "expand"],
            count=1,
            line="return torch.expand_copy(x, [4, 3], implicit=True)",
            value="float32[4, 3]",
        )
    ],
)
