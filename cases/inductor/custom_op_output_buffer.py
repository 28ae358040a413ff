"""A custom op that writes a buffer names itself, and the buffer keeps the line that made it."""

import torch

from conformance import Case, Node


@torch.library.custom_op("conformance_cases::double_into", mutates_args=["out"])
def double_into(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x * 2)


class Doubling(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        double_into(x, out)
        return out


case = Case(
    model=Doubling,
    inputs=lambda: (torch.randn(4),),
    pipelines=["inductor"],
    inference=True,
    expect=[
        Node("double_into", line="double_into(x, out)"),
        Node("empty", stage="post_grad", line="out = torch.empty_like(x)"),
    ],
)
