"""`val` has the strides and the storage offset of the real view, not only its shape."""

import torch

from conformance import Case, Node


class Views(torch.nn.Module):
    def forward(self, x):
        columns = x.sin().t()
        return columns[1:].cos()


case = Case(
    model=Views,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["dynamo", "export_strict", "aot_joint"],
    stop_after=["decomposed"],
    expect=[
        Node(["t", "permute"], count=1, strides=[1, 3], offset=0),
        Node(["getitem", "slice"], count=1, strides=[1, 3], offset=1),
    ],
)
