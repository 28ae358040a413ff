"""Where Inductor draws dropout's mask inside its own kernel, the draw has dropout's line."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Dropped(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = torch.nn.functional.dropout(x, 0.25)
        return y.sin()


case = Case(
    model=Dropped,
    inputs=lambda: (torch.randn(4, 8, requires_grad=True),),
    pipelines=["inductor"],
    config={"inductor.fallback_random": False},
    expect=[
        Node("inductor_random", stage="post_grad", line="y = torch.nn.functional.dropout(x, 0.25)")
    ],
)
