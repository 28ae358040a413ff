"""Keyword arguments given in another order than the signature's each reach their own parameter."""

import torch

from conformance import Case, Node


class Affine(torch.nn.Module):
    def forward(self, x, *, scale, shift):
        scaled = x * scale
        return scaled + shift


case = Case(
    model=Affine,
    inputs=lambda: (torch.randn(3),),
    kwargs=lambda: {"shift": torch.randn(4, 2, 3), "scale": torch.randn(2, 3)},
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict", "aot_joint"],
    expect=[
        Node("mul", count=1, line="scaled = x * scale", value="float32[2, 3]"),
        Node("add", count=1, line="return scaled + shift", value="float32[4, 2, 3]"),
    ],
)
