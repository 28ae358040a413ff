"""A program that returns the named results of `topk` can be saved and loaded."""

import torch

from conformance import Case


class Best(torch.nn.Module):
    def forward(self, x):
        return x.topk(2)


case = Case(model=Best, inputs=lambda: (torch.randn(4),), pipelines=["eager", "export_strict"])
