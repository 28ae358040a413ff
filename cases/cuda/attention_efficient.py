"""Memory-efficient attention, which a GPU takes for float32, has its own layout and its seed."""

import torch
from _attention import ATTENTION, WITH_BACKWARD, Attention, heads
from torch.nn.attention import SDPBackend, sdpa_kernel

from conformance import Case, Node

CALL = "scaled_dot_product_attention"
OP = "_scaled_dot_product_efficient_attention"
STRIDES = [8192, 64, 128, 1]  # of the kernel's result, and not of its inputs

case = Case(
    model=Attention,
    inputs=lambda: heads(torch.float32),
    requires=["cuda"],
    context=lambda: sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION),
    expect=[
        Node(CALL, stage=["captured", "pre_grad"], count=1, strides=STRIDES, **ATTENTION),
        Node(OP, stage=WITH_BACKWARD, count=1, **ATTENTION),
        Node(f"{OP}_backward", stage=WITH_BACKWARD, count=1, backward_of=OP, **ATTENTION),
    ],
)
