"""Finding a finding's node in its cell, and the stages and nodes that lead to it."""

from conformance.data.pipelines import PASS_PREFIX
from conformance.data.results import Cell, Finding
from conformance.data.trace import Graph, GraphNode, Stage


def stages_to(cell: Cell, last: str | None) -> list[Stage]:
    """Return the chain of stages from the first one to `last`."""
    stage = next((each for each in cell.stages if each.name == last), None)
    return [*stages_to(cell, stage.parent), stage] if stage else []


def passes_by_stage(cell: Cell, last: str | None) -> dict[str, list[str]]:
    """Map each stage from the first one to `last` to the names of the passes applied to it."""
    chain: dict[str, list[str]] = {}
    for stage in stages_to(cell, last):
        if stage.name.startswith(PASS_PREFIX):
            chain[next(reversed(chain))].append(stage.name.removeprefix(PASS_PREFIX))
        else:
            chain[stage.name] = []
    return chain


def place_of(cell: Cell, finding: Finding) -> tuple[Graph, GraphNode] | tuple[None, None]:
    """Return the graph and the node that a finding is about, or two Nones."""
    nodes = (each for stage in cell.stages if stage.name == finding.stage for each in stage.nodes())
    wanted = (finding.graph, finding.node)
    return next(((g, n) for g, n in nodes if (g.name, n.name) == wanted), (None, None))


def node_ancestors(cell: Cell, stage: str | None, node: GraphNode) -> list[tuple[Stage, GraphNode]]:
    """Return the node's ancestor in each stage that has one, ending with the node itself."""
    *earlier, own = stages_to(cell, stage)
    chain = [(own, node)]
    for each in reversed(earlier):
        if parent := _parent(chain[0][1], [other for _, other in each.nodes()]):
            chain.insert(0, (each, parent))
    return chain


def _parent(node: GraphNode, nodes: list[GraphNode]) -> GraphNode | None:
    """Return the node's parent among `nodes`; of several, the one that it is judged by.

    A node that was loaded from a file has no lineage, so the most similar node stands in.
    """
    ids = {each.id for each in node.parents}
    if ids:
        found = [each for each in nodes if each.id in ids]
    elif node.call is None:
        found = [each for each in nodes if (each.name, each.op) == (node.name, node.op)]
    else:
        found = [each for each in nodes if each.call == node.call]
    return max(
        found,
        key=lambda each: (each.call == node.call, each.op == node.op, each.name == node.name),
        default=None,
    )
