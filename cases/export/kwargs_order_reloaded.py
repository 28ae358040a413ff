"""After save and load, keyword arguments are still bound by name, in any order."""

import torch
from _programs import answer, both, in_both_modes, reloaded

from conformance import Probe


class Affine(torch.nn.Module):
    def forward(self, x, *, scale, shift):
        return x * scale + shift


def call_reordered(strict):
    example = {"scale": torch.zeros(1), "shift": torch.zeros(1)}
    program = reloaded(torch.export.export(Affine(), (torch.zeros(1),), example, strict=strict))
    x, scale, shift = torch.tensor([[2.0], [10.0], [3.0]])
    return answer(program, x, shift=shift, scale=scale)


case = Probe(run=in_both_modes(call_reordered), expected=both([23.0]))
