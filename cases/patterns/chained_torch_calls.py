"""The same chain on Dynamo's torch-level graph, which ATen patterns do not match."""

import torch
from _rewrites import rewrite

from conformance import Case, Node


class Twice(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        return torch.add(y, y)


def add_to_mul(module):
    rewrite(module, "add_to_mul", lambda x: torch.add(x, x), lambda x: torch.mul(x, 2))


def mul_to_div(module):
    rewrite(module, "mul_to_div", lambda x: torch.mul(x, 2), lambda x: torch.div(x, 0.5))


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "aot_joint", "inductor"],
    config={"inductor.trace.provenance_tracking_level": 1},
    passes={"captured": [add_to_mul, mul_to_div], "pre_grad": [add_to_mul, mul_to_div]},
    expect=[
        Node(
            "div",
            stage="pass:mul_to_div",
            count=1,
            provenance=["replace+create mul by mul_to_div", "replace+create add by add_to_mul"],
        ),
    ],
)
