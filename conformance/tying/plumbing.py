"""The nodes by which a graph calls the graphs nested in it. They stand for no op."""

from conformance.data.trace import Stage


def plumbing_nodes(stage: Stage) -> set[tuple[str, str]]:
    """Packing a submodule's arguments, the call, and unpacking at either end; by graph and name."""
    found: set[tuple[str, str]] = set()
    packs = any(node.op.startswith("torch.tree_") for _, node in stage.nodes())
    for graph, node in stage.nodes():
        calls = node.calls_graph or node.op.startswith(("torch.tree_", "module.GuardsFn"))
        unpacks = node.op == "operator.getitem" and (graph.name, *node.inputs[:1]) in found
        # A submodule that keeps its signature takes whole containers, which have no `val`.
        takes_container = packs and node.kind == "input" and node.val is None
        if calls or unpacks or takes_container:
            found.add((graph.name, node.name))
    return found
