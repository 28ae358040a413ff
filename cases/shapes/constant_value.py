"""The node that reads a constant has a `val`, as calls and inputs do."""

import torch

from conformance import Case, Node


class Shifted(torch.nn.Module):
    def forward(self, x):
        return x + torch.tensor([1.0, 2.0, 3.0], device=x.device)


case = Case(
    model=Shifted,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["aot_joint", "inductor"],
    stop_after=["post_grad"],
    expect=[Node("attribute", stage=["joint", "post_grad"], count=1, value="float32[3]")],
)
