"""Inductor's structured log maps each post-grad node to its pre-grad node, and back.

The mapping, which Inductor calls `inductor_post_to_pre_grad_nodes`, reaches tlparse inside the
artifact named below.
"""

import json
import logging

import torch
from torch._logging._internal import trace_log

from conformance import Probe

ARTIFACT = "inductor_provenance_tracking_node_mappings"


class Payloads(logging.Handler):
    def __init__(self):
        super().__init__()
        self.found = []

    def emit(self, record):
        if record.metadata.get("artifact", {}).get("name") == ARTIFACT:
            self.found.append(json.loads(record.payload))


def layer(x, w, b):
    # Dynamo names a node after its variable, and AOTAutograd after its op.
    hidden = torch.nn.functional.linear(x, w, b)
    product = hidden @ w
    return hidden, product


def logged_mappings():
    payloads = Payloads()
    trace_log.addHandler(payloads)
    trace_log.setLevel(logging.DEBUG)
    torch.compile(layer, fullgraph=True)(torch.randn(4, 3), torch.randn(2, 3), torch.randn(2))
    return [{key: each.get(key) for key in ("postToPre", "preToPost")} for each in payloads.found]


case = Probe(
    run=logged_mappings,
    expected=[
        {
            "postToPre": {"permute": ["hidden"], "addmm": ["hidden"], "mm": ["product"]},
            "preToPost": {"hidden": ["permute", "addmm"], "product": ["mm"]},
        }
    ],
    config={
        "inductor.trace.provenance_tracking_level": 1,
        "inductor.fx_graph_cache": False,
        "functorch.enable_autograd_cache": False,
    },
)
