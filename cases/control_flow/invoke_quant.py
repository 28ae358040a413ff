"""The call of `InvokeQuant` has a `val`, which export needs."""

import torch
from torch._higher_order_ops import InvokeQuant

from conformance import Case

invoke_quant = InvokeQuant()


def scaled(x, y):
    return (x.sin() * y,)


class Quantized(torch.nn.Module):
    def forward(self, x):
        return invoke_quant(scaled, x, x)[0] * 2


case = Case(
    model=Quantized,
    inputs=lambda: (torch.randn(2, 2, requires_grad=True),),
    pipelines=["dynamo", "export_strict"],
)
