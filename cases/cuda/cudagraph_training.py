"""A training step that is replayed from CUDA graphs gives eager's outputs and gradients."""

import torch

from conformance import Case, Kernel


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(8))

    def forward(self, x):
        return (x * self.scale).sin()


case = Case(
    model=Scaled,
    inputs=lambda: (torch.randn(4, 8),),
    more_inputs=[lambda: (torch.randn(4, 8),)],  # a replay must read the new input
    requires=["cuda"],
    pipelines=["inductor"],
    config={"inductor.triton.cudagraphs": True, "inductor.triton.cudagraph_or_error": True},
    expect=[Kernel(["mul", "sin"], kind="generated")],
)
