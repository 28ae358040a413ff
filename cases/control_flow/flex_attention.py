"""`flex_attention` and its score function have the region around the call."""

import torch
from torch.fx.traceback import annotate
from torch.nn.attention.flex_attention import flex_attention

from conformance import Case, Node


def soft_cap(score, batch, head, query_index, key_index):
    with annotate({"part": "cap"}):
        capped = score.tanh()
    return capped * 2


class Attention(torch.nn.Module):
    def forward(self, query, key, value):
        with annotate({"pp_stage": 0}):
            y = flex_attention(query, key, value, score_mod=soft_cap)
        return y - 1


case = Case(
    model=Attention,
    inputs=lambda: tuple(torch.randn(1, 2, 8, 16) for _ in range(3)),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("flex_attention", count=1, annotation={"pp_stage": 0}),
        Node("tanh", within="flex_attention", count=1, annotation={"pp_stage": 0, "part": "cap"}),
        Node("mul", within="flex_attention", count=1, annotation={"pp_stage": 0}),
        Node("sub", count=1, annotation={}),
    ],
)
