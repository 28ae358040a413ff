"""A stack trace has every frame of the model, so two calls of one helper can be told apart."""

import torch

from conformance import Case, Node


def apply(x, function):
    return function(x)


class Twice(torch.nn.Module):
    def forward(self, x):
        first = apply(x, torch.sin)
        return apply(first, torch.exp)


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3, requires_grad=True),),
    pipelines=["dynamo", "export_strict", "aot_joint"],
    expect=[
        Node("sin", count=1, stack=["first = apply(x, torch.sin)", "return function(x)"]),
        Node("exp", count=1, stack=["return apply(first, torch.exp)", "return function(x)"]),
    ],
)
