"""The nodes by which Inductor draws its own random numbers have the line of the op that asked."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Noisy(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            noise = torch.rand_like(x)
        return x + noise


case = Case(
    model=Noisy,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["inductor"],
    config={"inductor.fallback_random": False},
    expect=[Node("inductor_seeds", stage="post_grad", line="noise = torch.rand_like(x)")],
    upstream=["https://github.com/pytorch/pytorch/issues/129813"],
)
