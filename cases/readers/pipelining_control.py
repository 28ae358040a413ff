"""Each stage that `pipeline` cuts runs the ops of its layers, with their result."""

from _exported import PART_AS_EAGER, make_block, split_into_stages

from conformance import Probe

case = Probe(
    run=lambda: split_into_stages(make_block()),
    expected=[PART_AS_EAGER, PART_AS_EAGER],
    requires=["distributed"],
)
