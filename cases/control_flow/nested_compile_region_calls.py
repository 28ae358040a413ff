"""Two calls of one `nested_compile_region` each have the region that they were made from."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

FIRST, SECOND = {"pp_stage": 0}, {"pp_stage": 1}


@torch.compiler.nested_compile_region
def block(x):
    return x.sin()


class TwoStages(torch.nn.Module):
    def forward(self, x):
        with annotate(FIRST):
            y = block(x)
        with annotate(SECOND):
            return block(y)


case = Case(
    model=TwoStages,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[
        Node("invoke_subgraph", phase="forward", annotations=[FIRST, SECOND]),
        Node(
            "invoke_subgraph",
            stage=["joint", "partitioned"],
            phase="backward",
            annotations=[SECOND, FIRST],
        ),
    ],
)
