"""`regional_inductor` takes the backward of a write through a view into its region."""

from _compiled import REGIONS, scoop_regions
from _eager import AS_EAGER

from conformance import Probe


def scale_row(x):
    y = x + 1
    y[1].mul_(3)
    return y.sin()


case = Probe(run=lambda: scoop_regions(scale_row), expected=AS_EAGER, requires=REGIONS)
