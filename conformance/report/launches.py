"""Each call of a kernel with the nodes that it computes, beside what Inductor says of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from conformance.data.ops import kernel_name
from conformance.data.results import Cell
from conformance.data.trace import Graph, GraphNode, KernelMap, Launch, Stage


@dataclass(frozen=True)
class KernelCall:
    launch: Launch
    nodes: list[tuple[Graph, GraphNode]]  # the post-grad nodes that it computes
    mapped: list[GraphNode] | None  # those that Inductor's mapping names; None if that was off
    origins: list[GraphNode]  # those from which Inductor takes its stack traces


def find_lowered_graphs(cell: Cell, stage: Stage) -> dict[str, Graph]:
    """Return, by name, the graphs from which a stage's kernels were built."""
    parents = (other for other in cell.stages if other.name == stage.parent)
    return {graph.name: graph for parent in parents for graph in parent.graphs}


def list_kernel_calls(kernels: KernelMap, graphs: Mapping[str, Graph]) -> Iterator[KernelCall]:
    """Yield the calls that the code of one graph makes, in order."""
    nodes = {name: {node.name: node for node in graph.nodes} for name, graph in graphs.items()}
    own = nodes.get(kernels.graph, {})
    for launch in kernels.launches or _read_launches(kernels):
        places = (place for place in launch.computes if place[0] in own)
        found = dict.fromkeys(_enter(kernels.graph, place, nodes) for place in places)
        mapped = kernels.kernel_to_post.get(launch.key or "", ())
        yield KernelCall(
            launch,
            [(graphs[graph], nodes[graph][name]) for graph, name in found],
            None if kernels.untracked else [own[name] for name in mapped if name in own],
            [own[name] for name in launch.origins if name in own],
        )


def _enter(
    graph: str, place: Sequence[str], nodes: Mapping[str, Mapping[str, GraphNode]]
) -> tuple[str, str]:
    """Follow a place into subgraphs. It ends at a `cond` whose branches both have the next name."""
    name, *inner = place
    bodies = [body for body in nodes[graph][name].subgraphs if inner and inner[0] in nodes[body]]
    return _enter(bodies[0], inner, nodes) if len(bodies) == 1 else (graph, name)


def _read_launches(kernels: KernelMap) -> list[Launch]:
    """Take Inductor's mapping for the launches, which reports of earlier releases do not hold."""
    launches = [
        Launch(kernel_name(key), key, tuple((name,) for name in names))
        for key, names in kernels.kernel_to_post.items()
    ]
    named = {launch.kernel for launch in launches}
    return [*launches, *(Launch(name, None, ()) for name in kernels.built if name not in named)]
