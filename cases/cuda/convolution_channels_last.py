"""A convolution's value is channels-last where its kernel's result is."""

import torch

from conformance import Case, Node


class Convolved(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(8, 16, 3, bias=False)

    def forward(self, x):
        return self.conv(x).sin()


case = Case(
    model=Convolved,
    inputs=lambda: (torch.randn(2, 8, 6, 6).to(memory_format=torch.channels_last),),
    pipelines=["export_nonstrict", "inductor"],
    expect=[Node(["conv2d", "convolution"], count=1, strides=[256, 1, 64, 16])],
)
