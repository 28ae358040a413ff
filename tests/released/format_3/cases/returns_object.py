"""The result is an object that holds a tensor, beside a view of the input."""

import torch

from conformance import Case


class Cache:
    def __init__(self, keys):
        self.keys = keys


def model(x):
    return x[0], Cache(x.sin())


case = Case(model=lambda: model, inputs=lambda: (torch.randn(2, 3),), pipelines=["eager", "dynamo"])
