"""The tensors inside a returned object equal eager's, and a returned view is still a view."""

import torch

from conformance import Case


class Cache:
    def __init__(self, keys):
        self.keys = [keys]


class Decoder(torch.nn.Module):
    def forward(self, x):
        return x[0], Cache(x.sin())


case = Case(
    model=Decoder,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "dynamo", "inductor"],
)
