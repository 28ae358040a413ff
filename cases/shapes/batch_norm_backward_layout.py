"""The `val` of a batch norm's backward has the real strides, if its gradient is channels-last."""

import torch

from conformance import Case


class Normalises(torch.nn.Module):
    def forward(self, x):
        normalised = torch.nn.functional.batch_norm(x, None, None, training=True)
        return normalised.permute(0, 2, 3, 1).contiguous()


case = Case(
    model=Normalises,
    inputs=lambda: (torch.randn(2, 4, 3, 3, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
    requires=["cpu"],
)
