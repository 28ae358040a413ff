"""`split_module` cuts a graph where its annotations say, and the parts keep all metadata."""

import torch
from _net import Net, images
from torch.fx.passes.split_module import split_module
from torch.fx.traceback import preserve_node_meta

from conformance import Case, Node


def split(model, args):
    with preserve_node_meta():
        module = torch.export.export(model, args).module(check_guards=False)
    yield "exported", module
    yield "split", split_module(module, model, lambda node: node.meta["custom"]["pp_stage"])


case = Case(
    model=lambda: Net().eval(),
    inputs=images,
    flows=[split],
    expect=[Node("linear", stage="split", annotations=[{"pp_stage": 0}, {"pp_stage": 1}])],
)
