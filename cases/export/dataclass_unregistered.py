"""Export refuses a dataclass that nobody has registered, while Dynamo reads its fields."""

from dataclasses import dataclass

import torch

from conformance import Case, Node, Rejects


@dataclass
class Batch:
    features: torch.Tensor
    weights: torch.Tensor


class Weigh(torch.nn.Module):
    def forward(self, batch):
        return batch.features * batch.weights


case = Case(
    model=Weigh,
    inputs=lambda: (Batch(torch.randn(2, 3), torch.randn(3)),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    rejects=[
        Rejects("export_strict", Exception, "Batch"),
        Rejects("export_nonstrict", Exception, "Batch"),
    ],
    expect=[Node("mul", stage="dynamo:captured", count=1, value="float32[2, 3]")],
)
