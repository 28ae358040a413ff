"""Export keeps each overload of `where` on its own line, and decomposes those that select."""

import torch

from conformance import Case, Node


class EveryWhere(torch.nn.Module):
    def forward(self, mask, x, y):
        tensors = torch.where(mask, x, y)
        scalar_first = torch.where(mask, 2.0, y)
        scalar_second = torch.where(mask, x, 3.0)
        scalars = torch.where(mask, 4.0, 5.0)
        (indices,) = torch.where(mask)
        return tensors, scalar_first, scalar_second, scalars, indices


AS_WRITTEN = ["captured", "reloaded"]

case = Case(
    model=EveryWhere,
    inputs=lambda: (torch.tensor([True, False, True, False]), torch.randn(4), torch.randn(4)),
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[
        Node("aten.where.self", stage=AS_WRITTEN, source="tensors =", count=1),
        Node("aten.where.ScalarSelf", stage=AS_WRITTEN, source="scalar_first =", count=1),
        Node("aten.where.ScalarOther", stage=AS_WRITTEN, source="scalar_second =", count=1),
        Node("aten.where.Scalar", stage=AS_WRITTEN, source="scalars =", count=1),
        Node("aten.where.default", stage=AS_WRITTEN, source="(indices,) =", count=1),
        Node("aten.where.self", stage="decomposed", count=4),
        Node("aten.nonzero", stage="decomposed", count=1, line="(indices,) = torch.where(mask)"),
    ],
)
