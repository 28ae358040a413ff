"""A `nested_compile_region` that two layers call names each layer, once it is inlined."""

import torch

from conformance import Case, Node


@torch.compiler.nested_compile_region
def activation(x):
    return x.sin()


class Layer(torch.nn.Module):
    def forward(self, x):
        return activation(x)


case = Case(
    model=lambda: torch.nn.Sequential(Layer(), Layer()),
    inputs=lambda: (torch.randn(3),),
    requires=["torch._dynamo.config.inline_invoke_subgraph"],
    config={"dynamo.inline_invoke_subgraph": True},
    pipelines=["dynamo"],
    upstream=["https://github.com/pytorch/pytorch/issues/176082"],
    expect=[Node("sin", module="1", count=1)],
)
