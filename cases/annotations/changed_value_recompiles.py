"""Dynamo guards on what an annotation was made from: a new value is a new graph, an old one not."""

import torch
from torch.fx.traceback import annotate

from conformance import Probe


class Staged(torch.nn.Module):
    def forward(self, x):
        with annotate({"phase": self.phase}):
            return x.sin()


def annotations_compiled():
    compiled = []

    def backend(module, _inputs):
        (node,) = module.graph.find_nodes(op="call_method", target="sin")
        compiled.append(node.meta.get("custom"))
        return module.forward

    model = Staged()
    run = torch.compile(model, backend=backend)
    for phase in ("prefill", "decode", "prefill"):
        model.phase = phase
        run(torch.ones(3))
    return compiled


case = Probe(
    run=annotations_compiled,
    expected=[{"phase": "prefill"}, {"phase": "decode"}],
)
