"""One attention, for each of its back ends."""

import torch
from torch.fx.traceback import annotate
from torch.nn.functional import scaled_dot_product_attention

ATTENTION = {
    "line": "y = scaled_dot_product_attention(query, key, value, is_causal=True)",
    "annotation": {"pp_stage": 0},
}
WITH_BACKWARD = ["joint", "partitioned", "post_grad"]


class Attention(torch.nn.Module):
    def forward(self, query, key, value):
        with annotate({"pp_stage": 0}):
            y = scaled_dot_product_attention(query, key, value, is_causal=True)
        return y.sin()


def heads(dtype=torch.float16):
    """Of a size that every fused kernel takes."""
    return tuple(torch.randn(1, 2, 64, 64, dtype=dtype, requires_grad=True) for _ in range(3))
