"""When Inductor rewrites a scaled softmax, the new nodes keep its line and annotation."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class AttentionWeights(torch.nn.Module):
    def forward(self, scores):
        with annotate({"pp_stage": 1}):
            return (scores / 8).softmax(-1)


case = Case(
    model=AttentionWeights,
    inputs=lambda: (torch.randn(4, 6),),
    pipelines=["eager", "inductor"],
    expect=[
        Node(
            "amax",
            stage="post_grad",
            line="return (scores / 8).softmax(-1)",
            annotation={"pp_stage": 1},
        )
    ],
)
