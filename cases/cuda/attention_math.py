"""The products that the math back end of attention is made of have the line of the call."""

import torch
from _attention import ATTENTION, Attention, heads
from torch.nn.attention import SDPBackend, sdpa_kernel

from conformance import Case, Node

case = Case(
    model=Attention,
    inputs=lambda: heads(torch.float32),
    pipelines=["inductor"],
    stop_after=["post_grad"],
    context=lambda: sdpa_kernel(SDPBackend.MATH),
    expect=[Node("bmm", stage="post_grad", count=6, **ATTENTION)],
)
