"""The graph depends on the release of torch, so that its snapshot has a difference."""

import torch

from conformance import Case

activation = torch.tanh if torch.__version__ < "2.14" else torch.sigmoid


def model(x):
    return activation(x)


case = Case(model=lambda: model, inputs=lambda: (torch.randn(3),), pipelines=["dynamo"])
