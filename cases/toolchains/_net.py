"""The model that each toolchain lowers."""

import torch
from torch import nn
from torch.fx.traceback import annotate


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)
        self.hidden, self.head = nn.Linear(16, 8), nn.Linear(8, 3)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            x = self.norm(self.conv(x))
            x = self.hidden(x.relu().flatten(1))
        with annotate({"pp_stage": 1}):
            x = x.cumsum(1)
            return self.head(x)


def images():
    return (torch.randn(4, 2, 4, 4),)
