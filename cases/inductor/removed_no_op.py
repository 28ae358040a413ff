"""When Inductor removes `* 1.0`, the node before it keeps its own line."""

import torch

from conformance import Case


class TimesOne(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        y = y * 1.0
        return y.cos()


case = Case(
    model=TimesOne,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
)
