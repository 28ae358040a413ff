"""A model whose submodule takes a tuple and a keyword, and returns a dict."""

import torch


class Mixer(torch.nn.Module):
    def forward(self, pair, *, gain):
        total = pair[0] + pair[1]
        return {"scaled": total * gain, "total": total}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mixer = Mixer()

    def forward(self, x, y):
        mixed = self.mixer((x.sin(), y), gain=x)
        return mixed["scaled"] - mixed["total"]


def inputs():
    return torch.randn(4, 3), torch.randn(4, 3)
