"""`regional_inductor` takes the backward of an op that reads a stale view into its region."""

from _compiled import REGIONS, scoop_regions
from _eager import AS_EAGER

from conformance import Probe


def read_after_write(x):
    y = x + 1
    top = y[:1]
    y.sub_(3)
    return top.sin()


case = Probe(run=lambda: scoop_regions(read_after_write), expected=AS_EAGER, requires=REGIONS)
