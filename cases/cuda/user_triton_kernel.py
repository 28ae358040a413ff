"""The launch of a user's Triton kernel has the line and the region of the op that wraps it."""

import torch
import triton
import triton.language as tl
from torch.fx.traceback import annotate

from conformance import Case, Node

CALL = {"line": "y = double(x.sin())", "annotation": {"pp_stage": 0}}


@triton.jit
def double_kernel(source, target, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(target + offsets, tl.load(source + offsets) * 2)


@torch.library.triton_op("conformance_cases::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    torch.library.wrap_triton(double_kernel)[(1,)](x, y, size=32)
    return y


class Doubled(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = double(x.sin())
        return y.cos()


case = Case(
    model=Doubled,
    inputs=lambda: (torch.randn(4, 8),),
    requires=["cuda"],
    pipelines=["eager", "aot_joint", "inductor"],
    expect=[
        Node("triton_kernel_wrapper_functional", stage="joint", count=1, **CALL),
        Node("triton_kernel_wrapper_mutation", stage="post_grad", count=1, **CALL),
    ],
)
