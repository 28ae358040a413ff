"""The positions that `tensor_split` reads from a tensor are bound where they are read."""

import torch

from conformance import Case


class Split(torch.nn.Module):
    def forward(self, x, positions):
        return torch.tensor_split(x, positions)


case = Case(
    model=Split,
    inputs=lambda: (torch.randn(6, requires_grad=True), torch.tensor([2, 4], device="cpu")),
    pipelines=["aot_joint"],
)
