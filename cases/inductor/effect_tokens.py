"""`inv` checks its result, and the nodes that keep that check in order belong to its line."""

import torch

from conformance import Case


class Inverse(torch.nn.Module):
    def forward(self, x):
        return torch.linalg.inv(x)


case = Case(model=Inverse, inputs=lambda: (torch.eye(2) + 1,), pipelines=["eager", "inductor"])
