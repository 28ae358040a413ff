"""An inner tensor of a subclass built in `forward` is computed from the inputs, not a constant."""

import torch
from _programs import both, in_both_modes
from torch.testing._internal.two_tensor import TwoTensor

from conformance import Probe


class FirstSine(torch.nn.Module):
    def forward(self, x, y):
        return TwoTensor(x, y).sin().a + 1


def constants(strict):
    try:
        program = torch.export.export(FirstSine(), (torch.randn(3), torch.randn(3)), strict=strict)
    except RuntimeError as error:
        return str(error).partition(". ")[0]
    return [type(each).__name__ for each in program.constants.values()]


case = Probe(run=in_both_modes(constants), expected=both([]))
