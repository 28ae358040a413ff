"""Sizes are expressions of the inputs' symbols, at every stage and for more than one input."""

import torch

from conformance import Case


class Joined(torch.nn.Module):
    def forward(self, x, y):
        doubled = torch.cat([x, x])
        return (doubled @ y).flatten()[1:].cos()


rows, columns = torch.export.Dim("rows", min=2, max=64), torch.export.Dim("columns", min=2, max=64)

case = Case(
    model=Joined,
    inputs=lambda: (torch.randn(5, 3, requires_grad=True), torch.randn(3, 4)),
    more_inputs=[lambda: (torch.randn(6, 3, requires_grad=True), torch.randn(3, 7))],
    dynamic_shapes=({0: rows}, {1: columns}),
    pipelines=["dynamo", "export_strict", "export_nonstrict", "inductor"],
    stop_after=["post_grad"],
)
