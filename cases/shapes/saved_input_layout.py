"""Where Inductor saves a tensor as channels-last, the backward's `tensor_meta` says so too."""

import torch

from conformance import Case, Node


class Patches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 4, stride=4)

    def forward(self, x):
        return self.conv(x).relu()


case = Case(
    model=Patches,
    inputs=lambda: (torch.randn(2, 3, 8, 8),),
    dynamic=True,
    pipelines=["inductor"],
    stop_after=["post_grad"],
    requires=["cpu"],
    expect=[Node("convolution_backward", stage="post_grad", line="return self.conv(x).relu()")],
)
