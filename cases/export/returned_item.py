"""A model that returns a Python float has a joint graph."""

import torch

from conformance import Case


class Item(torch.nn.Module):
    def forward(self, x):
        return x.item()


case = Case(model=Item, inputs=lambda: (torch.randn(()),), pipelines=["eager", "aot_joint"])
