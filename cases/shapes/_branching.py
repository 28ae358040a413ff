"""A model that branches on a size, in a way that no range of sizes can describe."""

import torch


class ByParity(torch.nn.Module):
    def forward(self, x):
        if x.shape[0] % 2 == 0:
            return x.sin()
        return x.cos()


ANY_LENGTH = {"x": {0: torch.export.Dim.DYNAMIC}}


def verdict(module, length):
    x = torch.randn(length)
    try:
        result = module(x)
    except (AssertionError, RuntimeError) as error:
        return str(error).split(" failed")[0] + " failed"
    return "as in eager" if torch.equal(result, ByParity()(x)) else "wrong"
