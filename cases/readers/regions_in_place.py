"""`regional_inductor` takes the backward of an in-place activation into its region."""

import torch
from _compiled import REGIONS, scoop_regions
from _eager import AS_EAGER

from conformance import Probe


def activate(x):
    return torch.nn.functional.silu(x.sin(), inplace=True)


case = Probe(run=lambda: scoop_regions(activate), expected=AS_EAGER, requires=REGIONS)
