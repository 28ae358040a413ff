"""Inside a branch of `cond`, `nn_module_stack` shows no trace of export's wrapper module."""

import torch

from conformance import Case, Node


class SineOrCosine(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


case = Case(
    model=SineOrCosine,
    inputs=lambda: (torch.rand(3),),
    more_inputs=[lambda: (-torch.rand(3),)],
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[Node(["aten.sin", "aten.cos"], within="cond", count=2, modules=[])],
)
