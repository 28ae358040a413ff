"""The backward uses what the forward computed, not a buffer that the forward has overwritten."""

import torch

from conformance import Case


class Doubles(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Buffer(torch.ones(3))

    def forward(self, x):
        scale = self.scale * 2
        self.scale.copy_(scale)
        return x * scale


case = Case(
    model=Doubles,
    inputs=lambda: (torch.randn(3, requires_grad=True),),
    pipelines=["eager", "aot_joint", "inductor"],
)
