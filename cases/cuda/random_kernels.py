"""Each of several random kernels draws eager's numbers, and keeps its own region."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Sampled(torch.nn.Module):
    def forward(self, x):
        with annotate({"draw": "normal"}):
            noise = torch.randn(4, 8, device=x.device)
        with annotate({"draw": "integers"}):
            steps = torch.randint(1, 9, (4, 8), device=x.device)
        with annotate({"draw": "counts"}):
            counts = torch.poisson(x.abs() + 2)
        return (x + noise) * steps * counts


case = Case(
    model=Sampled,
    inputs=lambda: (torch.randn(4, 8),),
    pipelines=["aot_joint", "inductor"],
    expect=[
        Node("randn", count=1, annotation={"draw": "normal"}),
        Node("randint", count=1, annotation={"draw": "integers"}),
        Node("poisson", count=1, annotation={"draw": "counts"}),
    ],
)
