"""Dynamo names the stream of ops that run on another one, beside their annotation, and no more."""

import torch
from torch.fx.traceback import annotate

from conformance import Probe


def keys_by_op():
    side, keys = torch.Stream(torch.get_default_device()), {}

    def overlapped(x):
        with side, annotate({"pp_stage": 0}):
            y = torch.sin(x)
        return y, torch.cos(x)

    def backend(module, _inputs):
        for op in (torch.sin, torch.cos):
            (node,) = module.graph.find_nodes(op="call_function", target=op)
            keys[op.__name__] = sorted(node.meta.get("custom", {}))
        return module

    torch.compile(overlapped, backend=backend, fullgraph=True)(torch.randn(4, 8))
    return keys


case = Probe(
    run=keys_by_op,
    expected={"sin": ["pp_stage", "stream"], "cos": []},
)
