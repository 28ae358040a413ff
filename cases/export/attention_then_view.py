"""Decomposition keeps the layout of attention's result, on which a later `view` relies."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from conformance import Case


class Attention(torch.nn.Module):
    def forward(self, x):
        heads = x.transpose(1, 2)
        mixed = scaled_dot_product_attention(heads, heads, heads)
        return mixed.transpose(1, 2).contiguous().view(-1, 8)


case = Case(
    model=Attention,
    inputs=lambda: (torch.randn(2, 3, 2, 4),),
    requires=["cpu"],  # a GPU's attention is not decomposed
    pipelines=["eager", "export_strict", "export_nonstrict"],
)
