"""After decomposition, `graph_id` names the exported graph in the chain of each piece of an op."""

import torch
from _observed import chain

from conformance import Probe


def sources_in_export(strict):
    exported = torch.export.export(torch.nn.Linear(3, 2), (torch.randn(4, 3),), strict=strict)
    return {
        str(node.target): [
            source.target
            for source in chain(node.meta.get("from_node", []))
            if source.graph_id == id(exported.graph)
        ]
        for node in exported.run_decompositions().graph.nodes
        if node.op == "call_function"
    }


SOURCES = {
    "aten.permute.default": ["aten.linear.default"],
    "aten.addmm.default": ["aten.linear.default"],
}

case = Probe(
    run=lambda: {"strict": sources_in_export(True), "non-strict": sources_in_export(False)},
    expected={"strict": SOURCES, "non-strict": SOURCES},
)
