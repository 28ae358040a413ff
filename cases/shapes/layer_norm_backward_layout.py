"""The `val` of a transposed layer norm's backward has the strides of the real result."""

import torch

from conformance import Case


class Normalises(torch.nn.Module):
    def forward(self, x):
        normalised = torch.nn.functional.layer_norm(x.transpose(1, 2), (4,))
        return normalised.transpose(1, 2).contiguous()


case = Case(
    model=Normalises,
    inputs=lambda: (torch.randn(2, 4, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    requires=["cpu"],
)
