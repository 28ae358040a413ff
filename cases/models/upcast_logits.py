"""The assertion that export adds before `.float()` is outside the region that made its input."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class UpcastLogits(torch.nn.Module):
    def forward(self, x):
        with annotate({"part": "head"}):
            logits = x.sin()
        return logits.float()


case = Case(
    model=UpcastLogits,
    inputs=lambda: (torch.randn(4, 3, dtype=torch.bfloat16),),
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[Node("aten._assert_tensor_metadata", stage="captured", annotation={})],
)
