"""The backward of `flex_attention` has the region around the call, inside its subgraphs too."""

import torch
from torch.fx.traceback import annotate
from torch.nn.attention.flex_attention import flex_attention

from conformance import Case, Node


def wave(score, batch, head, query_index, key_index):
    return score.sin()


class Attention(torch.nn.Module):
    def forward(self, query, key, value):
        with annotate({"pp_stage": 0}):
            y = flex_attention(query, key, value, score_mod=wave)
        return y - 1


case = Case(
    model=Attention,
    inputs=lambda: tuple(torch.randn(1, 2, 8, 16, requires_grad=True) for _ in range(3)),
    requires=["cuda"],
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[Node("cos", stage="joint", annotation={"pp_stage": 0})],
)
