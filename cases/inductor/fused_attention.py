"""When Inductor fuses spelled-out attention into one op, that op keeps its line and annotation."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Attention(torch.nn.Module):
    def forward(self, query, key, value):
        with annotate({"pp_stage": 1}):
            return (query @ key.transpose(-2, -1) / 2.0).softmax(-1) @ value


case = Case(
    model=Attention,
    inputs=lambda: tuple(torch.randn(1, 2, 5, 4, requires_grad=True) for _ in range(3)),
    requires=["cpu"],
    pipelines=["eager", "inductor"],
    expect=[
        Node(
            "_scaled_dot_product_flash_attention_for_cpu",
            stage="post_grad",
            count=1,
            line="return (query @ key.transpose(-2, -1) / 2.0).softmax(-1) @ value",
            annotation={"pp_stage": 1},
        )
    ],
)
