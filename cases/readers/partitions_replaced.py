"""`get_source_partitions` still finds an op that `replace_pattern` has put in again."""

import torch
from _eager import AS_EAGER
from _exported import Net, make_block, make_input, partition

from conformance import Probe


def tanh(x):
    return torch.ops.aten.tanh.default(x)


def find_replaced_tanh():
    model = Net(make_block())
    module = torch.export.export(model, (make_input(),), strict=True).module()
    assert torch.fx.replace_pattern(module, tanh, tanh)
    return partition(module, model, "block.1")


case = Probe(run=find_replaced_tanh, expected=AS_EAGER)
