"""Finding a finding's node in its cell, and the stages and nodes that lead to it."""

from conformance.data.pipelines import PASS_PREFIX
from conformance.data.results import Cell, Finding
from conformance.data.trace import Graph, GraphNode, Stage


def list_stages_to(cell: Cell, last: str | None) -> list[Stage]:
    """Return the chain of stages from the first one to `last`."""
    stage = next((stage for stage in cell.stages if stage.name == last), None)
    return [*list_stages_to(cell, stage.parent), stage] if stage else []


def list_passes(cell: Cell, last: str | None) -> dict[str, list[str]]:
    """Map each stage from the first one to `last` to the names of the passes applied to it."""
    chain: dict[str, list[str]] = {}
    for stage in list_stages_to(cell, last):
        if stage.name.startswith(PASS_PREFIX):
            chain[next(reversed(chain))].append(stage.name.removeprefix(PASS_PREFIX))
        else:
            chain[stage.name] = []
    return chain


def find_node(cell: Cell, finding: Finding) -> tuple[Graph, GraphNode] | tuple[None, None]:
    """Return the graph and the node that a finding is about, or two Nones."""
    nodes = (pair for stage in cell.stages if stage.name == finding.stage for pair in stage.nodes())
    wanted = (finding.graph, finding.node)
    return next(((g, n) for g, n in nodes if (g.name, n.name) == wanted), (None, None))


def find_ancestors(cell: Cell, stage: str | None, node: GraphNode) -> list[tuple[Stage, GraphNode]]:
    """Return the node's ancestor in each stage that has one, ending with the node itself."""
    *earlier, own = list_stages_to(cell, stage)
    chain = [(own, node)]
    for before in reversed(earlier):
        if parent := _find_parent(chain[0][1], [other for _, other in before.nodes()]):
            chain.insert(0, (before, parent))
    return chain


def _find_parent(node: GraphNode, nodes: list[GraphNode]) -> GraphNode | None:
    """Return the node's parent among `nodes`; of several, the one that it is judged by.

    A node that was loaded from a file has no lineage, so the most similar node stands in.
    """
    ids = {parent.id for parent in node.parents}
    if ids:
        found = [other for other in nodes if other.id in ids]
    elif node.call is None:
        found = [other for other in nodes if (other.name, other.op) == (node.name, node.op)]
    else:
        found = [other for other in nodes if other.call == node.call]
    return max(
        found,
        key=lambda other: (other.call == node.call, other.op == node.op, other.name == node.name),
        default=None,
    )


def find_first_nodes(cell: Cell) -> dict[int | None, tuple[Graph, GraphNode]]:
    """Map each call of the model to its first node in the cell's first stage."""
    nodes = [pair for stage in cell.stages[:1] for pair in stage.nodes()]
    return {node.call: (graph, node) for graph, node in reversed(nodes) if node.call is not None}
