"""Under CUDA graphs, Inductor is told that parameters and buffers stay put, and inputs do not."""

import torch

from conformance import Case, Node


class Affine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(8), requires_grad=False)
        self.register_buffer("shift", torch.randn(8))

    def forward(self, x):
        return x * self.scale + self.shift


case = Case(
    model=Affine,
    inputs=lambda: (torch.randn(4, 8),),
    pipelines=["eager", "inductor"],
    requires=["cuda"],
    config={"inductor.triton.cudagraphs": True, "inductor.triton.cudagraph_or_error": True},
    expect=[
        Node(holds="parameter scale", stage=["pre_grad", "post_grad"], static=True),
        Node(holds="buffer shift", stage=["pre_grad", "post_grad"], static=True),
        Node(holds="input 0", stage=["pre_grad", "post_grad"], static=False),
    ],
)
