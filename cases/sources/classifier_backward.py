"""Each backward node of a small classifier names its ATen op and its forward source function."""

import torch
from torch import nn

from conformance import Case, Node


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, kernel_size=2, bias=False)
        self.norm = nn.BatchNorm2d(3)
        self.relu = nn.ReLU()
        self.head = nn.Linear(12, 5)
        self.loss = nn.L1Loss()

    def forward(self, image, target):
        x = self.conv(image)
        x = self.norm(x)
        x = self.relu(x)
        x = torch.flatten(x, 1)
        x = self.head(x)
        return self.loss(x, target)


def backward(op=None, **fields):
    return Node(op, stage=["joint", "partitioned"], phase="backward", **fields)


case = Case(
    model=Classifier,
    inputs=lambda: (torch.randn(4, 2, 3, 3), torch.randn(4, 5)),
    pipelines=["eager", "aot_joint"],
    expect=[
        backward(module="conv", original_aten="convolution_backward", source_fn="Conv2d"),
        backward(
            module="norm", original_aten="native_batch_norm_backward", source_fn="BatchNorm2d"
        ),
        backward("threshold_backward", module="relu", backward_of="relu", source_fn="ReLU"),
        backward(source="torch.flatten", original_aten="view", source_fn="flatten", modules=[]),
        backward("mm", module="head", count=2, original_aten="mm", backward_of="addmm"),
        backward(module="head", source_fn="Linear"),
        backward(module="loss", source_fn="L1Loss"),
    ],
)
