"""A one-call graph to rewrite, and readers of what provenance tracking records."""

import torch
from torch import fx

TRACKING = {"inductor.trace.provenance_tracking_level": 1}


def sine_graph():
    graph = fx.Graph()
    sine = graph.create_node(
        "call_function", torch.ops.aten.sin.default, (graph.placeholder("x"),), name="sine"
    )
    graph.output(sine)
    return fx.GraphModule(torch.nn.Module(), graph), sine


def add_cosine(sine):
    with sine.graph.inserting_before(sine):
        return sine.graph.create_node(
            "call_function", torch.ops.aten.cos.default, sine.args, name="cosine"
        )


def replace(old, new):
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
    return new


def history(node):
    """The action, earlier node and pass of each entry of `from_node`."""
    entries = (source.to_dict() for source in node.meta.get("from_node", []))
    return [(entry["action"], entry["name"], entry["pass_name"]) for entry in entries]


def chain(sources):
    """The entries of a `from_node` list, each followed by its own sources."""
    for source in sources:
        yield source
        yield from chain(source.from_node)


def hook_count(module):
    kinds = ("_create_node_hooks", "_erase_node_hooks", "_replace_hooks", "_deepcopy_hooks")
    return sum(len(getattr(module, kind)) for kind in kinds)
