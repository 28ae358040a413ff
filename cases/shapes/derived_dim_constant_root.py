"""A derived dimension whose example makes its root the constant 1 is refused with a reason."""

import re

import torch
from torch.export import Dim

from conformance import Probe


class Sine(torch.nn.Module):
    def forward(self, x):
        return x.sin()


def outcome(length, *, strict):
    shapes = {"x": {0: 4 * Dim("blocks", min=1, max=8)}}
    try:
        torch.export.export(Sine(), (torch.randn(length),), dynamic_shapes=shapes, strict=strict)
    except Exception as error:
        found = re.search(r"specialized it to be a constant \((\d+)\)", str(error))
        return f"specialized to {found[1]}" if found else type(error).__name__
    return "exported"


def outcomes(*, strict):
    return {"root 1": outcome(4, strict=strict), "root 2": outcome(8, strict=strict)}


EXPLAINED = {"root 1": "specialized to 4", "root 2": "exported"}

case = Probe(
    run=lambda: {"strict": outcomes(strict=True), "nonstrict": outcomes(strict=False)},
    expected={"strict": EXPLAINED, "nonstrict": EXPLAINED},
)
