"""`regional_inductor` takes the ops of a tensor's hook into the region that registered it."""

from _compiled import REGIONS, scoop_regions
from _eager import AS_EAGER

from conformance import Probe


def halve_gradient(x):
    y = x.exp()
    y.register_hook(lambda gradient: gradient / 2)
    return y.sin()


case = Probe(
    run=lambda: scoop_regions(halve_gradient),
    expected=AS_EAGER,
    requires=[*REGIONS, "torch._higher_order_ops.register_hook"],
)
