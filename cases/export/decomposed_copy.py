"""When a copy of a program is decomposed, the `val` of a weight's transpose is a view of it."""

import copy

import torch

from conformance import Case, Node


def decompose_copy(model, args):
    program = torch.export.export(model, args)
    yield "exported", program
    yield "decomposed", copy.deepcopy(program).run_decompositions()


class Projection(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(x)


case = Case(
    model=Projection,
    inputs=lambda: (torch.randn(4, 3),),
    flows=[decompose_copy],
    expect=[Node("permute", stage="decomposed", value="float32[3, 2]")],
)
