"""An exported module reads a dict by its keys, whatever their order."""

import torch
from _programs import answer, both, in_both_modes

from conformance import Probe


class Margin(torch.nn.Module):
    def forward(self, order):
        return order["price"] - order["cost"]


def call_reordered(strict):
    example = {"price": torch.zeros(1), "cost": torch.zeros(1)}
    program = torch.export.export(Margin(), (example,), strict=strict)
    return answer(program, {"cost": torch.tensor([3.0]), "price": torch.tensor([10.0])})


case = Probe(run=in_both_modes(call_reordered), expected=both([7.0]))
