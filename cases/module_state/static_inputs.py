"""A parameter, a buffer and a plain tensor attribute are unguarded static inputs; `x` is not."""

import torch
from _stateful import Stateful

from conformance import Case, Node

STATE = ["parameter weight", "buffer shift", "attribute table"]

case = Case(
    model=Stateful,
    inputs=lambda: (torch.randn(4),),
    pipelines=["eager", "dynamo", "inductor"],
    stop_after=["post_grad"],
    expect=[
        *(Node(holds=name, stage=["captured", "pre_grad"], static="unguarded") for name in STATE),
        *(Node(holds=name, stage="post_grad", graph="forward", static=True) for name in STATE),
        Node(holds="input 0", graph="forward", static=False),
    ],
)
