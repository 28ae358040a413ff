"""One module called from two regions has each region in turn, and in reverse in the backward."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node

FIRST, SECOND = {"pp_stage": 0}, {"pp_stage": 1}
WITH_BACKWARD = ["joint", "partitioned", "post_grad"]


class TiedLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        with annotate(FIRST):
            y = self.linear(x)
        with annotate(SECOND):
            return self.linear(y)


case = Case(
    model=TiedLayers,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[
        Node(["linear", "addmm"], phase="forward", annotations=[FIRST, SECOND], modules=["linear"]),
        # One gradient of the bias for each call.
        Node("sum", stage=WITH_BACKWARD, annotations=[SECOND, FIRST]),
    ],
)
