"""A dict whose values differ in structure is also read by its keys, whatever their order."""

import torch
from _programs import answer, both, in_both_modes

from conformance import Probe


class Span(torch.nn.Module):
    def forward(self, axis):
        low, high = axis["ends"]
        return (high - low) * axis["scale"]


def call_reordered(strict):
    example = {"ends": (torch.zeros(1), torch.zeros(1)), "scale": torch.zeros(1)}
    program = torch.export.export(Span(), (example,), strict=strict)
    scale, low, high = torch.tensor([[2.0], [3.0], [10.0]])
    return answer(program, {"scale": scale, "ends": (low, high)})


case = Probe(run=in_both_modes(call_reordered), expected=both([14.0]))
