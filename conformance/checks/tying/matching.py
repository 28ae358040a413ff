"""The first step of tying: for each node, the eager ops that computed the same values."""

from dataclasses import dataclass

from conformance.checks.tying.eager_index import EagerIndex
from conformance.data.ops import family, is_uninitialised, short_name
from conformance.data.trace import GraphNode, Stage, Value
from conformance.data.values import same_values

Key = tuple[str, str]  # the names of a graph and of a node in it

# They put a tensor into, or take it out of, a batch or a subclass. Eager runs no op for that.
_WRAPPERS = ("_add_batch_dim", "_remove_batch_dim", "flat_apply", "access_subclass_inner_tensor")


@dataclass(frozen=True)
class Match:
    ops: frozenset[int]  # the likeliest of `equal`
    equal: frozenset[int]  # every op with the node's values
    exact: bool  # `ops` are also the same op as the node, with the same shape
    forwards: bool  # the node only passes on the values of an input


class Matches:
    """A call without a usable value has no entry. Nor has a follower: it shares its leader's."""

    def __init__(self, eager: EagerIndex, stage: Stage) -> None:
        self.eager = eager
        self.has_backward = any(graph.role != "forward" for graph in stage.graphs)
        self.nodes = {(graph.name, node.name): node for graph, node in stage.nodes()}
        self.of: dict[Key, Match] = {}
        self._leaders: dict[Key, Key] = {}
        for key, node in self.nodes.items():
            producers = [(key[0], name) for name in node.inputs]
            if _completes_its_input(node) and self.nodes[producers[0]].kind == "call":
                self._leaders[key] = self.leader(producers[0])
            elif node.kind == "call" and values_of(node) and not _is_judged_by_line(node):
                self.of[key] = self._match(node, [self.nodes[each] for each in producers])

    def leader(self, key: Key) -> Key:
        return self._leaders.get(key, key)

    def _match(self, node: GraphNode, producers: list[GraphNode]) -> Match:
        ops, steps, values = self.eager.ops, self.eager.steps, values_of(node)
        forwards = any(same_values(values[0], v) for each in producers for v in values_of(each))
        hits = [
            (op, found.type.shape == value.type.shape)
            for value in values
            for found, op in self.eager.by_value.find(value)
            if self.has_backward or steps[ops[op].step].phase == "forward"
        ]
        equal = frozenset(op for op, _ in hits)
        exact = {op for op, same_shape in hits if same_shape and self._same_op(node, op, forwards)}
        if exact:
            return Match(frozenset(exact), equal, exact=True, forwards=forwards)
        # Two transposes bring an old value back, so they say no more than passing it on does.
        forwards |= family(node.op) == "permute"
        likeliest = frozenset(op for op in equal if forwards or not ops[op].forwards)
        return Match(likeliest or equal, equal, exact=False, forwards=forwards)

    def _same_op(self, node: GraphNode, index: int, forwards: bool) -> bool:
        op = self.eager.ops[index]
        step = self.eager.steps[op.step]
        if family(node.op) == family(op.op) and forwards == op.forwards:
            return True
        return step.phase == "forward" and short_name(node.op) == short_name(step.function)


def values_of(node: GraphNode) -> list[Value]:
    return [value for run in node.runs for value in run if value]


def _completes_its_input(node: GraphNode) -> bool:
    return node.unpacks or short_name(node.op) == "wait_tensor"


def _is_judged_by_line(node: GraphNode) -> bool:
    """Its values are garbage, or those of ops in the function that it wraps."""
    return bool(node.subgraphs) or short_name(node.op) in _WRAPPERS or is_uninitialised(node.op)
