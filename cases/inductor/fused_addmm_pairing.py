"""After Inductor fuses mm and add, a backward node's `seq_nr` still leads to a forward node."""

import torch

from conformance import Case, Node


class MatmulPlusBias(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 2))
        self.bias = torch.nn.Parameter(torch.randn(2))

    def forward(self, x):
        return torch.mm(x, self.weight) + self.bias


case = Case(
    model=MatmulPlusBias,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "inductor"],
    expect=[Node("addmm", stage="post_grad", count=1, phase="forward")],
)
