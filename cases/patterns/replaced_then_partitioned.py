"""The partitioner can save a value that `replace_pattern` has put into the joint graph."""

import torch
from _rewrites import add_to_mul

from conformance import Case


class Twice(torch.nn.Module):
    def forward(self, x):
        y = x.tanh()
        return (y + y).sin()


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["aot_joint"],
    passes={"joint": [add_to_mul]},
)
