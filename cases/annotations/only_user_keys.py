"""Export puts nothing into `meta["custom"]` but what the model annotated."""

import torch
from torch.fx.traceback import annotate, preserve_node_meta

from conformance import Probe


class HalfAnnotated(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            y = x.sin()
        return y.cos()


def keys_of_calls(strict):
    with preserve_node_meta():
        exported = torch.export.export(HalfAnnotated(), (torch.randn(3),), strict=strict)
    calls = (node for node in exported.graph.nodes if node.op == "call_function")
    return [sorted(node.meta.get("custom", {})) for node in calls]


case = Probe(
    run=lambda: {"strict": keys_of_calls(True), "nonstrict": keys_of_calls(False)},
    expected={"strict": [["pp_stage"], []], "nonstrict": [["pp_stage"], []]},
)
