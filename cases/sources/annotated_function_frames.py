"""An op in a helper that an `annotate_fn` function calls has the helper's line."""

import torch
from torch.fx.traceback import annotate_fn

from conformance import Case


def helper(x):
    return x.cos()


@annotate_fn({"part": "loss"})
def penalty(x):
    return helper(x).square()


class Penalised(torch.nn.Module):
    def forward(self, x):
        return penalty(x.sin())


case = Case(
    model=Penalised,
    inputs=lambda: (torch.randn(3),),
    pipelines=["dynamo", "export_nonstrict"],
    stop_after=["captured"],
)
