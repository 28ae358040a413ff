"""`get_source_partitions` finds the ops that eager runs in the modules of a class."""

import torch
from _eager import AS_EAGER
from _exported import Net, make_block, make_input, partition

from conformance import Probe


def find_tanh():
    model = Net(make_block())
    return partition(
        torch.export.export(model, (make_input(),), strict=True).module(), model, "block.1"
    )


case = Probe(run=find_tanh, expected=AS_EAGER)
