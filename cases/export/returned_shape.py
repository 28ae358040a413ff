"""A returned shape is still a `torch.Size`, and a program without outputs can be saved."""

import torch

from conformance import Case


class Shape(torch.nn.Module):
    def forward(self, x):
        return x.shape


case = Case(model=Shape, inputs=lambda: (torch.randn(()),), pipelines=["eager", "export_nonstrict"])
