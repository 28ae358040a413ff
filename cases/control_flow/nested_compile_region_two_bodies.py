"""Two different `nested_compile_region`s each run their own body after non-strict export."""

import torch

from conformance import Case


@torch.compiler.nested_compile_region
def first(x):
    return x.sin()


@torch.compiler.nested_compile_region
def second(x):
    return x.cos()


class TwoRegions(torch.nn.Module):
    def forward(self, x):
        return second(first(x))


case = Case(
    model=TwoRegions,
    inputs=lambda: (torch.randn(3),),
    requires=["torch._dynamo.config.inline_single_use_invoke_subgraph"],
    config={"dynamo.inline_single_use_invoke_subgraph": False},
    pipelines=["export_nonstrict"],
    stop_after=["captured"],
    upstream=["https://github.com/pytorch/pytorch/issues/197540"],
)
