"""torchao's filter by module name selects the ops that eager runs in that module."""

from _eager import AS_EAGER
from _exported import Net, filter_by_name, make_block

from conformance import Probe

case = Probe(
    run=lambda: filter_by_name(Net(make_block()), "block", strict=True),
    expected=AS_EAGER,
    requires=["torchao"],
)
