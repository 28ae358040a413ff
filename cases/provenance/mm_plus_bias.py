"""The `addmm` that Inductor makes of `mm` and `+` keeps the line and annotation of the sum."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Kernel, Node


class Affine(torch.nn.Module):
    def forward(self, x, w, b):
        with annotate({"pp_stage": 0}):
            y = torch.mm(x, w)
            return y + b


case = Case(
    model=Affine,
    inputs=lambda: (torch.randn(4, 3), torch.randn(3, 2), torch.randn(2)),
    pipelines=["eager", "inductor"],
    expect=[
        Node(["mm", "add"], stage="post_grad", count=0),
        Node("addmm", stage="post_grad", count=1, line="return y + b", annotation={"pp_stage": 0}),
        Kernel(["addmm"], kind="extern"),
    ],
)
