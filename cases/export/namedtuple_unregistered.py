"""Saving refuses a namedtuple whose type has no serialized name, and says how to give it one."""

from collections import namedtuple

import torch
from _programs import both, in_both_modes, reloaded

from conformance import Probe

Point = namedtuple("Point", ["x", "y"])


class Difference(torch.nn.Module):
    def forward(self, point):
        return point.x - point.y


def save(strict):
    point = Point(torch.zeros(1), torch.zeros(1))
    program = torch.export.export(Difference(), (point,), strict=strict)
    try:
        reloaded(program)
    except NotImplementedError as error:
        return {"refusal names": [n for n in ("Point", "_register_namedtuple") if n in str(error)]}
    return "saved"


case = Probe(
    run=in_both_modes(save), expected=both({"refusal names": ["Point", "_register_namedtuple"]})
)
