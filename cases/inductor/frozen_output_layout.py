"""The node by which freezing fixes an output's layout has the line that made the output."""

import torch

from conformance import Case


class Convolves(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return self.conv(x).sin()


case = Case(
    model=lambda: Convolves().eval(),
    inputs=lambda: (torch.randn(1, 2, 1, 1),),
    inference=True,
    requires=["cpu"],
    config={"inductor.freezing": True, "inductor.force_layout_optimization": True},
    pipelines=["inductor"],
    stop_after=["post_grad"],
)
