"""In a traced training step, each backward op has the annotation of its forward op."""

import torch
from _steps import REQUIRES, Layer, Step, trace

from conformance import Case, Node

case = Case(
    model=lambda: Step(Layer()),
    inputs=lambda: (torch.randn(2, 4),),
    requires=REQUIRES,
    flows=[trace],
    expect=[
        Node("mm", stage="traced", annotations=[{"part": "layer"}] * 2),
        Node("sub", stage="traced", annotation={"part": "optimizer"}),
    ],
)
