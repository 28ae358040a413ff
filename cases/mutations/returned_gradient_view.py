"""The backward of `as_strided` fills a buffer and returns a view of it, as that op's gradient."""

import torch

from conformance import Case


class Window(torch.nn.Module):
    def forward(self, x):
        return x.as_strided((2,), (1,), 1) * 2


case = Case(
    model=Window,
    inputs=lambda: (torch.randn(4, requires_grad=True),),
    pipelines=["eager", "aot_joint"],
)
