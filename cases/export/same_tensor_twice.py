"""A module exported with one tensor for two arguments still reads both when they differ."""

import torch
from _programs import answer, both, in_both_modes

from conformance import Probe


class Difference(torch.nn.Module):
    def forward(self, x, y):
        return x - y


def call_with_two_tensors(strict):
    example = torch.zeros(1)
    program = torch.export.export(Difference(), (example, example), strict=strict)
    return answer(program, torch.tensor([10.0]), torch.tensor([3.0]))


case = Probe(run=in_both_modes(call_with_two_tensors), expected=both([7.0]))
