"""`module()` of a functional program writes a mutated buffer back, for the line that mutated it."""

import torch

from conformance import Case, Node


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total.add_(x)
        return x * 2


def unlift(model, args):
    program = torch.export.export(model, args).run_decompositions()
    yield "functional", program
    yield "unlifted", program.module()


case = Case(
    model=Counter,
    inputs=lambda: (torch.randn(3),),
    flows=[unlift],
    expect=[Node("copy_", stage="unlifted", line="self.total.add_(x)")],
)
