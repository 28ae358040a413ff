"""Tying each node of a stage to its origins: the eager calls that it may have come from.

Stages are tied in order. Say that eager called `sin`, `addmm`, `relu` and `sin` again, and that the
first stage has one node for each call. A later stage has:

    node                  parents       values of       origins
    sin      = sin(x)     sin (first)   the other sin   none: its values disagree
    clone    = clone(sin) none          no eager op     addmm, as it serves `mm`
    mm       = mm(clone)  addmm         no eager op     addmm
    add_relu = f(mm)      addmm, relu   relu            addmm or relu

That takes three rounds:

1. A node with parents takes their origins, in the phase in which it was made from them: `sin`, `mm`
   and `add_relu`. One without takes what `alignment` found for it, if anything.
2. A node that is still untied and has no parents, like `clone`, takes the eager ops with the same
   values and the origins of its users. If it has no users or writes in place, it takes its inputs'
   instead of its users'. It also takes those of the nodes that it stands in for.
3. A `getitem` that was not traced or copied takes the origins of the call that it unpacks. A node
   loses its origins, as `sin` does, if its values are those of the same op in another call and of
   none of its own.

Invariants:

- Every call node has an entry in `origins`. One without steps says in `how` why it has none.
- Values never override lineage. Where the two disagree, the node is left untied.
- A node that only calls a nested graph has no origin: the nodes inside have.
- No line, module, function or annotation that a node claims is read. Where there is no eager run,
  the first graph's claims have been turned into the truth beforehand.
- An origin that was not observed is marked with a `Leniency`, and descendants inherit the mark.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from conformance.data.claims import made_by_compiled_autograd
from conformance.data.ops import family, short_name
from conformance.data.trace import GraphNode, Stage, Step, Value
from conformance.data.values import same_values
from conformance.judge.leniencies import Leniency
from conformance.judge.tying.alignment import Alignment
from conformance.judge.tying.eager_index import EagerIndex
from conformance.judge.tying.origins import Key, Origins, mark, tied_to
from conformance.judge.tying.tied_stage import find_nested_calls


@dataclass(frozen=True)
class Ancestor:
    """A node of an earlier stage, as its descendants need it."""

    origins: Origins
    inside: tuple[Step, ...]  # the origins of the nodes in its subgraphs


class Ties:
    """Ties one stage. `earlier` has the nodes of the stages before it, by id."""

    def __init__(self, eager: EagerIndex, stage: Stage, earlier: Mapping[int, Ancestor]) -> None:
        self._eager = eager
        self._earlier = earlier
        self._is_truth = stage.is_truth
        self._nodes = {(graph.name, node.name): node for graph, node in stage.nodes()}
        self._graphs = {graph.name: graph for graph in stage.graphs}
        self._descended = {graph.name for graph, node in stage.nodes() if node.parents}
        self._has_backward = any(graph.role != "forward" for graph in stage.graphs)
        self.alignment = Alignment(eager, stage)
        calls = {key: node for key, node in self._nodes.items() if node.kind == "call"}
        self.origins = {key: self._follow_lineage(key, node) for key, node in calls.items()}
        # Backwards for nodes that serve their users, then forwards for those that act on inputs.
        for keys in (reversed(calls), calls):
            self._tie_unseen([key for key in keys if self._is_unseen(key)])
        for key, node in calls.items():
            self.origins[key] = self._revise_origins(key, node)
        self.origins |= dict.fromkeys(find_nested_calls(stage), Origins())

    def ancestors(self) -> dict[int, Ancestor]:
        """Return this stage's nodes by id, for tying the stages after it."""
        return {
            self._nodes[key].id: Ancestor(
                origins, tuple(mark(self._walk_subgraphs(self._nodes[key]), Leniency.SUBGRAPH))
            )
            for key, origins in self.origins.items()
        }

    def _follow_lineage(self, key: Key, node: GraphNode) -> Origins:
        """Return the origins that lineage gives, or else those that the alignment gives."""
        if self._is_truth:
            return self._earlier[node.id].origins
        if node.derived != "copied" and made_by_compiled_autograd(node):
            return Origins((), "engine")
        if not node.parents:
            why = "unknown" if node.runs or key[0] in self._descended else "never ran"
            aligned = self.alignment.origins.get(key, Origins((), why))
            if key[0] not in self._descended:
                return aligned
            return Origins(tuple(mark(aligned.steps, Leniency.MOSTLY_WITHOUT_LINEAGE)), aligned.how)
        steps: list[Step] = []
        why = "unknown"
        for parent in node.parents:
            if ancestor := self._earlier.get(parent.id):
                why = ancestor.origins.how
                is_same = node.subgraphs or node.derived == "kept"
                for step in (*(() if is_same else ancestor.inside), *ancestor.origins.steps):
                    steps += self._eager.in_phase(step, parent.phase)
        if node.derived in ("traced", "differentiated"):
            steps = self._add_aliases(node, steps)
        return tied_to(steps, node.derived, why)

    def _add_aliases(self, node: GraphNode, steps: list[Step]) -> list[Step]:
        """Add the calls that view or write the same memory, if the node makes a view.

        Functionalization rebuilds a view where its memory is written, or next read.
        """
        aliases = (alias for step in steps for alias in self._eager.aliases_of(step))
        return [*steps, *mark(aliases, Leniency.SHARED_MEMORY)] if node.views else steps

    def _walk_subgraphs(self, node: GraphNode) -> Iterator[Step]:
        """Yield the forward origins of the nodes in the node's subgraphs, at any depth."""
        for name in node.subgraphs:
            for inner in self._graphs[name].nodes:
                if origins := self.origins.get((name, inner.name)):
                    yield from (step for step in origins.steps if step.phase == "forward")
                    yield from self._walk_subgraphs(inner)

    # The second round: nodes that nobody was seen to make from another.

    def _is_unseen(self, key: Key) -> bool:
        node, origins = self._nodes[key], self.origins[key]
        return not (origins.steps or node.parents or node.unpacks) and origins.how == "unknown"

    def _tie_unseen(self, keys: list[Key]) -> None:
        """Tie the nodes with neither lineage nor alignment, by their values and neighbours."""
        users: dict[Key, list[Key]] = defaultdict(list)
        for key, node in self._nodes.items() if keys else ():
            for name in node.inputs:
                users[key[0], name].append(key)
        for key in keys:
            node = self._nodes[key]
            equal = mark(
                map(self._eager.step_of, self._find_equal_ops(node)), Leniency.EQUAL_VALUES
            )
            # A node that no call reads acts on its inputs, as an assertion or a write does.
            is_read = any(user in self.origins for user in users[key]) or (users[key] and equal)
            acts = not is_read or short_name(node.op).endswith("_")
            beside = [(key[0], name) for name in node.inputs] if acts else users[key]
            nearby = self._find_nearby_steps(node, beside)
            steps = [*nearby, *equal] if acts else [*equal, *nearby]
            if node.views and users[key] and not is_read:  # rebuilt at the end, to be returned
                views = (view for step in nearby for view in self._eager.views_of(step))
                steps = [*mark(views, Leniency.SHARED_MEMORY), *steps]
            self.origins[key] = tied_to(
                self._add_aliases(node, steps), "serves" if acts or not equal else "values"
            )

    def _find_nearby_steps(self, node: GraphNode, neighbours: list[Key]) -> list[Step]:
        """Return the origins of these neighbours, and of the nodes that the node stands in for."""
        replaced = filter(None, map(self._earlier.get, node.stands_in_for))
        ties = [
            *filter(None, map(self.origins.get, neighbours)),
            *(old.origins for old in replaced),
        ]
        return mark((step for origins in ties for step in origins.steps), Leniency.NEIGHBOUR)

    def _find_equal_ops(self, node: GraphNode) -> list[int]:
        found = (op for value in _list_values(node) for _, op in self._eager.by_value.find(value))
        return sorted(
            op for op in found if self._has_backward or self._eager.step_of(op).phase == "forward"
        )

    # The third round.

    def _revise_origins(self, key: Key, node: GraphNode) -> Origins:
        """Return the node's origins after the third round."""
        own = self.origins[key]
        if node.unpacks and node.derived in ("", "replaced"):
            leader = key[0], node.inputs[0]
            if leader in self.origins:
                theirs = self.origins[leader]
                steps = [*own.steps, *self._walk_subgraphs(self._nodes[leader]), *theirs.steps]
                return tied_to(steps, "unpacks", theirs.how)
        return Origins((), "disagrees") if self._disagrees(key, node, own) else own

    def _disagrees(self, key: Key, node: GraphNode, origins: Origins) -> bool:
        """Whether its values are those of the same op in another call, and not of its own."""
        values = _list_values(node)
        if not (origins.steps and values and node.inputs) or node.views or node.derived == "":
            return False
        calls = {call for step in origins.steps for call in (step.call, step.custom_function)}
        own = (value for call in calls for value in self._eager.values_of_call.get(call, ()))
        inputs = (
            value for name in node.inputs for value in _list_values(self._nodes[key[0], name])
        )
        value = values[0]
        if not value.norm or any(same_values(value, known) for known in (*own, *inputs)):
            return False
        return any(
            found.projections == value.projections
            and family(self._eager.ops[op].op) == family(node.op)
            and self._eager.step_of(op).phase == origins.steps[0].phase
            for found, op in self._eager.by_value.find(value)
        )


def _list_values(node: GraphNode) -> list[Value]:
    return [value for run in node.runs for value in run if value]
