"""`regional_inductor` cuts out the ops that eager runs in a region, forward and backward."""

import torch
from _compiled import REGIONS, scoop_regions
from _eager import AS_EAGER

from conformance import Probe

case = Probe(run=lambda: scoop_regions(torch.sin), expected=AS_EAGER, requires=REGIONS)
