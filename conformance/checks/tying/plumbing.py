"""The nodes by which an unflattened module calls its submodules. They stand for no op."""

from conformance.data.trace import Stage


def plumbing_nodes(stage: Stage) -> set[tuple[str, str]]:
    """Packing a submodule's arguments, the call, and unpacking at either end; by graph and name."""
    found: set[tuple[str, str]] = set()
    for graph, node in stage.nodes() if stage.name == "unflattened" else ():
        calls = node.op.startswith(("module.Interpreter", "torch.tree_"))
        unpacks = node.op == "operator.getitem" and (graph.name, node.inputs[0]) in found
        # A submodule that keeps its signature takes whole containers, which have no `val`.
        takes_container = node.kind == "input" and node.declared is None
        if calls or unpacks or takes_container:
            found.add((graph.name, node.name))
    return found
