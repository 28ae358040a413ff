"""Where in a cell a finding is."""

from conformance.data.results import Cell, Finding
from conformance.data.trace import Graph, GraphNode, Stage
from conformance.spec.pipelines import PASS_PREFIX


def stages_to(cell: Cell, last: str | None) -> list[Stage]:
    """From the first stage to this one."""
    stage = next((each for each in cell.stages if each.name == last), None)
    return [*stages_to(cell, stage.parent), stage] if stage else []


def passes_by_stage(cell: Cell, last: str | None) -> dict[str, list[str]]:
    """The stages from the first to this one, each with the names of the passes applied to it."""
    way: dict[str, list[str]] = {}
    for stage in stages_to(cell, last):
        if stage.name.startswith(PASS_PREFIX):
            way[next(reversed(way))].append(stage.name.removeprefix(PASS_PREFIX))
        else:
            way[stage.name] = []
    return way


def place_of(cell: Cell, finding: Finding) -> tuple[Graph, GraphNode] | tuple[None, None]:
    nodes = (each for stage in cell.stages if stage.name == finding.stage for each in stage.nodes())
    wanted = (finding.graph, finding.node)
    return next(((g, n) for g, n in nodes if (g.name, n.name) == wanted), (None, None))


def node_ancestors(cell: Cell, stage: str | None, node: GraphNode) -> list[tuple[Stage, GraphNode]]:
    """One node for each stage that has one, from the first stage to this node's."""
    *earlier, own = stages_to(cell, stage)
    way = [(own, node)]
    for each in reversed(earlier):
        if parent := _parent(way[0][1], [other for _, other in each.nodes()]):
            way.insert(0, (each, parent))
    return way


def _parent(node: GraphNode, nodes: list[GraphNode]) -> GraphNode | None:
    """Of several, the one that it is judged by. A loaded node has only its likeness to go by."""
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
