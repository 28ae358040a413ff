"""A region inside a `nested_compile_region` marks its subgraphs, and neither of the two calls."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


@torch.compiler.nested_compile_region
def block(x):
    with annotate({"part": "activation"}):
        y = x.sin()
    return y - 1


class TwoBlocks(torch.nn.Module):
    def forward(self, x):
        y = block(x)
        return block(y)


case = Case(
    model=TwoBlocks,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "export_strict", "aot_joint"],
    expect=[
        Node("invoke_subgraph", annotation={}),
        Node("sin", within="invoke_subgraph", annotation={"part": "activation"}),
        Node("sub", within="invoke_subgraph", annotation={}),
        Node("cos", stage=["joint", "partitioned"], annotation={"part": "activation"}),
    ],
)
