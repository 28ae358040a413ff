"""On a GPU, Inductor pads a matrix product to aligned sizes, and the padding has its line."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

PRODUCT = {"line": "y = x @ w", "annotation": {"pp_stage": 0}}


class Product(torch.nn.Module):
    def forward(self, x, w):
        with annotate({"pp_stage": 0}):
            y = x @ w
        return y.sin()


case = Case(
    model=Product,
    inputs=lambda: (torch.randn(8, 7), torch.randn(7, 5, requires_grad=True)),
    pipelines=["inductor"],
    config={"inductor.force_shape_pad": True},  # otherwise a timing decides
    expect=[
        Node("mm", stage="post_grad", graph="forward", count=1, **PRODUCT),
        Node("constant_pad_nd", stage="post_grad", device="cuda", **PRODUCT),
    ],
)
