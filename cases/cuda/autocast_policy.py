"""Autocast's casts have the line of their op. Only a GPU widens a softmax's result."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Scores(torch.nn.Module):
    def forward(self, x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            with annotate({"pp_stage": 0}):
                scores = x @ w
            return scores.softmax(-1)


case = Case(
    model=Scores,
    inputs=lambda: (torch.randn(4, 8), torch.randn(8, 8).div(4).requires_grad_()),
    pipelines=["aot_joint", "inductor"],
    stop_after=["post_grad"],
    expect=[
        Node("_to_copy", stage="joint", source="x @ w", count=3, annotation={"pp_stage": 0}),
        Node("softmax", stage="captured", value="float32[4, 8]", device="cuda"),
        Node("softmax", stage="captured", value="bfloat16[4, 8]", device="cpu"),
    ],
)
