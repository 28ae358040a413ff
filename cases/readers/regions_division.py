"""`regional_inductor` takes the backward of `/=` into its region."""

import torch
from _compiled import REGIONS, scoop_regions
from _eager import AS_EAGER

from conformance import Probe


class Divides(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.divisor = torch.nn.Parameter(torch.full((8,), 2.0))

    def forward(self, x):
        y = x + 1
        y /= self.divisor
        return y


case = Probe(run=lambda: scoop_regions(Divides()), expected=AS_EAGER, requires=REGIONS)
