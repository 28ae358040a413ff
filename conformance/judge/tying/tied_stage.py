"""A stage whose nodes are tied to eager, with the stages that it derives from."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import TypeVar

from conformance.data.trace import Author, Graph, GraphNode, Stage, Step
from conformance.judge.tying.eager_index import EagerIndex
from conformance.judge.tying.origins import Key, Origins

T = TypeVar("T")


@dataclass(frozen=True)
class TiedStage:
    """A stage with the origins of its nodes, and with indexes for the rules."""

    stage: Stage
    eager: EagerIndex
    origins: dict[Key, Origins]
    ancestors: tuple["TiedStage", ...]  # nearest first

    def parents(self, graph: Graph, node: GraphNode) -> list[GraphNode]:
        """Return a node's parents, or else the most similar nodes in the stage before."""
        observed = [
            ancestor.by_id[parent.id]
            for parent in node.parents
            for ancestor in self.ancestors
            if parent.id in ancestor.by_id
        ]
        if observed or not self.ancestors:
            return observed
        similar = (
            self.ancestors[0].by_similarity.get(key, ())
            for key in self._list_similarity_keys(graph, node)
        )
        return next(filter(None, map(list, similar)), [])

    def _list_similarity_keys(self, graph: Graph, node: GraphNode) -> list[object]:
        """Return the keys under which a similar node is found, the most telling first."""
        if node.kind != "call":
            return [*node.holds, node.name]
        calls = tuple(step.call for step in self.origins[graph.name, node.name].steps)
        return [(node.op, calls, node.name), (node.op, calls), (node.op, node.name)]

    @cached_property
    def by_similarity(self) -> dict[object, list[GraphNode]]:
        alike = defaultdict(list)
        for graph, node in self.stage.nodes():
            for key in self._list_similarity_keys(graph, node):
                alike[key].append(node)
        return dict(alike)

    @cached_property
    def by_key(self) -> dict[Key, GraphNode]:
        return {(graph.name, node.name): node for graph, node in self.stage.nodes()}

    @cached_property
    def by_id(self) -> dict[int, GraphNode]:
        return {node.id: node for _, node in self.stage.nodes()}

    @property
    def pairs_backward(self) -> bool:
        """Whether AOTAutograd made this stage, and so keeps `fwd_` fields on backward nodes."""
        return "autograd_pairing" in self.stage.supplies

    @property
    def author(self) -> Author | None:
        """The user's code that made the stage, to blame for what is in no node's `meta`."""
        return Author("", None, self.stage.culprit) if self.stage.culprit else None

    @cached_property
    def has_backward(self) -> bool:
        return self.stage.awaits_backward or any(
            graph.role != "forward" for graph in self.stage.graphs
        )

    @cached_property
    def nested_calls(self) -> set[Key]:
        return find_nested_calls(self.stage)

    def look_inside(self, graph: Graph, node: GraphNode) -> list[GraphNode | Step]:
        """Return the calls in the graphs that a node calls or unpacks, and their origins."""
        if node.op == "operator.getitem" and node.inputs:
            node = self.by_key[graph.name, node.inputs[0]]
        if not node.calls_graph:
            return []
        callees = node.meta.get("callees", ())
        names = {*node.subgraphs, *(self._graph_names.get(identity) for identity in callees)}
        return [
            inner
            for callee in self.stage.graphs
            if any(f"{callee.name} > ".startswith(f"{name} > ") for name in names)
            for call in callee.nodes
            if call.kind == "call" and (steps := self.origins[callee.name, call.name].steps)
            for inner in list[GraphNode | Step]((call, *steps))
        ]

    @cached_property
    def _graph_names(self) -> dict[int | None, str]:
        return {
            graph.nodes[-1].meta.get("graph"): graph.name
            for graph in self.stage.graphs
            if graph.nodes
        }

    @cached_property
    def by_name(self) -> dict[str, list[tuple[GraphNode, Origins | None]]]:
        named = defaultdict(list)
        for graph, node in self.stage.nodes():
            named[node.name].append((node, self.origins.get((graph.name, node.name))))
        return dict(named)


def find_nested_calls(stage: Stage) -> set[Key]:
    """Find the nodes by which a graph calls the graphs nested in it. They stand for no op.

    They pack a submodule's arguments, make the call, and unpack at either end.
    """
    found: set[Key] = set()
    packs = any(node.op.startswith("torch.tree_") for _, node in stage.nodes())
    for graph, node in stage.nodes():
        calls = node.calls_graph or node.op.startswith(("torch.tree_", "module.GuardsFn"))
        unpacks = node.op == "operator.getitem" and (graph.name, *node.inputs[:1]) in found
        # A submodule that keeps its signature takes whole containers, which have no `val`.
        takes_container = packs and node.kind == "input" and node.val is None
        if calls or unpacks or takes_container:
            found.add((graph.name, node.name))
    return found


def once_per_stage(compute: Callable[[TiedStage], T]) -> Callable[[TiedStage], T]:
    """Cache an index that a rule builds over a whole stage, for as long as the stage lives."""
    name = f"{compute.__module__}.{compute.__name__}"

    @wraps(compute)
    def cached(tied: TiedStage) -> T:
        held: dict[str, T] = vars(tied)
        if name not in held:
            held[name] = compute(tied)
        return held[name]

    return cached
