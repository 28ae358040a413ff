"""A deep copy of an exported program has a signature that names the copy's own inputs."""

import copy

import torch

from conformance import Case


class Named(torch.nn.Module):
    def forward(self, input):
        return input.tanh()


def duplicate(model, args):
    program = torch.export.export(model, args)
    yield "exported", program
    yield "copied", copy.deepcopy(program)


case = Case(model=Named, inputs=lambda: (torch.randn(3),), flows=[duplicate])
