"""A registered dataclass goes in and comes out, with a placeholder for each tensor field."""

from dataclasses import dataclass

import torch

from conformance import Case, Node


@dataclass
class Batch:
    features: torch.Tensor
    weights: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="cases.Batch")


class Reweigh(torch.nn.Module):
    def forward(self, batch):
        weighted = batch.features * batch.weights
        return Batch(weighted, batch.weights.exp())


case = Case(
    model=Reweigh,
    inputs=lambda: (Batch(torch.randn(2, 3), torch.randn(3)),),
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node(holds="input 0", count=1, value="float32[2, 3]"),
        Node(holds="input 1", count=1, value="float32[3]"),
        Node("mul", count=1, line="weighted = batch.features * batch.weights"),
    ],
)
