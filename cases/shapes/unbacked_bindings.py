"""A size that depends on data is bound at `nonzero`, and at none of the nodes that use it."""

import torch

from conformance import Case


class Positives(torch.nn.Module):
    def forward(self, x):
        return torch.nonzero(x > 0).float().cos().sum(0)


case = Case(
    model=Positives,
    inputs=lambda: (torch.tensor([1.0, -1.0, 2.0]),),
    config={"dynamo.capture_dynamic_output_shape_ops": True},
    pipelines=["dynamo", "export_strict", "export_nonstrict", "inductor"],
    stop_after=["post_grad"],
)
