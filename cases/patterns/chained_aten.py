"""After two `replace_pattern` passes on ATen ops, `from_node` names both nodes and both passes."""

import torch
from _rewrites import add_to_mul, mul_to_div

from conformance import Case, Node


class Twice(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        return y + y


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_nonstrict"],
    config={"inductor.trace.provenance_tracking_level": 1},
    passes={"captured": [add_to_mul, mul_to_div]},
    expect=[
        Node("mul", stage="pass:add_to_mul", provenance=["replace+create add by add_to_mul"]),
        Node(
            "div",
            stage="pass:mul_to_div",
            count=1,
            provenance=["replace+create mul by mul_to_div", "replace+create add by add_to_mul"],
        ),
    ],
)
