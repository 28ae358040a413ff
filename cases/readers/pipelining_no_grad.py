"""`pipeline` cuts a model that has a `no_grad` block, and both stages run."""

from _exported import PART_AS_EAGER, Frozen, split_into_stages

from conformance import Probe

case = Probe(
    run=lambda: split_into_stages(Frozen()),
    expected=[PART_AS_EAGER, PART_AS_EAGER],
    requires=["distributed"],
)
