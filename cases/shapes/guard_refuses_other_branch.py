"""An exported module takes another size on the traced branch, and refuses one on the other."""

import torch
from _branching import ANY_LENGTH, ByParity, verdict

from conformance import Probe


def verdicts(*, strict):
    inputs = (torch.randn(4),)
    program = torch.export.export(ByParity(), inputs, dynamic_shapes=ANY_LENGTH, strict=strict)
    return {"even": verdict(program.module(), 6), "odd": verdict(program.module(), 5)}


GUARDED = {"even": "as in eager", "odd": "Guard failed"}

case = Probe(
    run=lambda: {"strict": verdicts(strict=True), "nonstrict": verdicts(strict=False)},
    expected={"strict": GUARDED, "nonstrict": GUARDED},
)
