"""Nested regions merge their keys, and an op outside every region has none."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Nested(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            with annotate({"fsdp_bucket": 0}):
                x = x + 1
            x = x - 2
            with annotate({"cuda_stream": 2, "fsdp_bucket": 1}):
                x = x * 2
        return x / 3


case = Case(
    model=Nested,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[
        Node("add", count=1, annotation={"pp_stage": 0, "fsdp_bucket": 0}),
        Node("sub", count=1, annotation={"pp_stage": 0}),
        Node("mul", count=1, annotation={"pp_stage": 0, "cuda_stream": 2, "fsdp_bucket": 1}),
        Node("div", count=1, annotation={}),
    ],
)
