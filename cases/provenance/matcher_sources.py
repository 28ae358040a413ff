"""Each node that Inductor's matcher inserts names, in `from_node`, the node that it replaced."""

from _matchers import (
    ADD_NEGATED,
    SUBTRACT,
    add_negated,
    by_example,
    by_registration,
    inputs,
    subtract,
)
from _observed import TRACKING, chain
from torch.fx.experimental.proxy_tensor import make_fx

from conformance import Probe


def replaced(function, rewrite, *arguments):
    """By op. Entries for the matcher's own scratch graph vary by release, and are left out."""
    module = make_fx(function, tracing_mode="fake")(*inputs())
    rewrite(module, *arguments)
    return {
        str(node.target): {
            source.target
            for source in chain(node.meta.get("from_node", []))
            if source.graph_id == id(module.graph) and "replace" in source.to_dict()["action"]
        }
        for node in module.graph.nodes
        if node.op == "call_function"
    }


def rewrites():
    return {
        "replace_by_example": [
            replaced(subtract, by_example, SUBTRACT, add_negated),
            replaced(add_negated, by_example, ADD_NEGATED, subtract),
        ],
        "register_replacement": [
            replaced(subtract, by_registration, subtract, add_negated),
            replaced(add_negated, by_registration, add_negated, subtract),
        ],
    }


ONE_TO_MANY = {"aten.neg.default": {"aten.sub.Tensor"}, "aten.add.Tensor": {"aten.sub.Tensor"}}
MANY_TO_ONE = {"aten.sub.Tensor": {"aten.add.Tensor"}}

case = Probe(
    run=rewrites,
    expected={
        "replace_by_example": [ONE_TO_MANY, MANY_TO_ONE],
        "register_replacement": [ONE_TO_MANY, MANY_TO_ONE],
    },
    config=TRACKING,
)
