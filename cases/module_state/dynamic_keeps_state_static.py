"""Under `dynamic=True`, parameters and buffers keep their static shapes."""

import torch
from _stateful import Stateful

from conformance import Case, Node

case = Case(
    model=Stateful,
    inputs=lambda: (torch.randn(4),),
    pipelines=["eager", "dynamo"],
    dynamic=True,
    expect=[
        Node(holds="parameter weight", value="float32[3]"),
        Node(holds="buffer shift", value="float32[5]"),
    ],
)
