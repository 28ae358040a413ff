"""After save and load, a nested dict is still read by its keys, in any order at either level."""

import torch
from _programs import answer, both, in_both_modes, reloaded

from conformance import Probe


class PowerGap(torch.nn.Module):
    def forward(self, powers):
        high, low = powers["high"], powers["low"]
        return high["base"] ** high["exponent"] - low["base"] ** low["exponent"]


def call_reordered(strict):
    example = {side: {"base": torch.ones(1), "exponent": torch.ones(1)} for side in ("high", "low")}
    program = reloaded(torch.export.export(PowerGap(), (example,), strict=strict))
    powers = {
        "low": {"exponent": torch.tensor([3.0]), "base": torch.tensor([2.0])},
        "high": {"exponent": torch.tensor([2.0]), "base": torch.tensor([10.0])},
    }
    return answer(program, powers)


case = Probe(run=in_both_modes(call_reordered), expected=both([92.0]))
