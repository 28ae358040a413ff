"""Each turn of a loop has the values computed for it, although all turns share one line."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

LAYERS = [
    {"layer": "layer0", "pp_stage": 0},
    {"layer": "layer1", "pp_stage": 0},
    {"layer": "layer2", "pp_stage": 1},
]


class Stack(torch.nn.Module):
    def forward(self, x):
        for index in range(3):
            with annotate({"layer": f"layer{index}", "pp_stage": index // 2}):
                x = x.sin()
        return x


case = Case(
    model=Stack,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("sin", stage=["captured", "decomposed", "reloaded", "joint"], annotations=LAYERS),
        Node("cos", stage=["joint", "partitioned"], annotations=LAYERS[::-1]),
    ],
)
