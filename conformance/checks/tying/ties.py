"""Tying each node of a stage to the eager calls that it may have come from: its origins.

Only values, ops and dataflow decide this, never the metadata under test. Where they leave a
choice, all of the candidates are origins. docs/rules.md explains the method.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from conformance.checks.tying.eager_index import EagerIndex
from conformance.checks.tying.matching import Key, Match, Matches, values_of
from conformance.checks.tying.plumbing import plumbing_nodes
from conformance.data.ops import family
from conformance.data.trace import GraphNode, Stage, Step, Value

Basis = Literal["tied", "line", "none"]

# Decompositions use these so often that one may repeat an unrelated eager op by chance.
_COMMONPLACE = frozenset({"full", "permute", "select", "slice", "expand", "to_copy"})


@dataclass(frozen=True)
class Origins:
    basis: Basis
    steps: tuple[Step, ...] = ()


def tie(eager: EagerIndex, stage: Stage) -> dict[Key, Origins]:
    return _Tier(eager, stage).origins() | dict.fromkeys(plumbing_nodes(stage), Origins("none"))


class _Tier:
    def __init__(self, eager: EagerIndex, stage: Stage) -> None:
        self.eager = eager
        self.stage = stage
        found = Matches(eager, stage)
        self.has_backward, self.nodes, self.matches = found.has_backward, found.nodes, found.of
        self.leader = found.leader
        self.claims = Counter((key[0], m.ops) for key, m in self.matches.items() if m.exact)
        self.claimed = {op for match in self.matches.values() for op in match.ops}
        self.consumers = self._find_consumers()
        self.steps: dict[Key, frozenset[int]] = {}
        self._hidden: dict[int, frozenset[int]] = {}

    def origins(self) -> dict[Key, Origins]:
        # Consumers come first: they settle the origins of their inputs.
        for graph in reversed(self.stage.graphs):
            for node in reversed(graph.nodes):
                if (key := (graph.name, node.name)) in self.matches:
                    self.steps[key] = frozenset(self._settle(key))
        self._share_with_recomputations()
        return {key: self._origins(key) for key, node in self.nodes.items() if node.kind == "call"}

    def _find_consumers(self) -> dict[Key, list[Key]]:
        """The calls that read each node, in its own graph or, once it is saved, in a later one."""
        consumers: dict[Key, list[Key]] = defaultdict(list)
        for key in self.matches:
            for name in self.nodes[key].inputs:
                consumers[self.leader((key[0], name))].append(key)
        readers: dict[Value, list[Key]] = defaultdict(list)
        for graph, node in self.stage.nodes():
            if node.kind == "input" and graph.role == "backward":
                for value in values_of(node):
                    readers[value] += consumers[graph.name, node.name]
        for graph in (each for each in self.stage.graphs if each.role == "forward"):
            for name in graph.nodes[-1].inputs:
                key = (graph.name, name)
                saved = [k for value in values_of(self.nodes[key]) for k in readers.get(value, ())]
                consumers[self.leader(key)] += saved
        return consumers

    def _settle(self, key: Key) -> set[int]:
        match = self.matches[key]
        consumers = [each for each in self.consumers[key] if each in self.steps]
        if not match.ops:
            # The inside of a decomposition, or a value that rounding has carried too far.
            known = all(self.steps[each] for each in consumers)
            return self._steps_of_all(consumers) if known else set()
        confirmed = {op for op in match.ops if any(self._feeds(op, c) for c in consumers)}
        claims = self.claims[key[0], match.ops]
        # With fewer nodes than ops, one node may stand for several and carry any one's metadata.
        merged = not match.exact or claims < len(match.ops)
        ops = match.ops if merged or not confirmed else confirmed
        steps = self.eager.steps_of(ops).union(*map(self._fused_into, ops))
        if match.exact and claims <= len(match.ops):
            doubtful = [] if self._is_unmistakable(key, match) else consumers
            return steps | self._steps_of_all([c for c in doubtful if self._may_own(c, key)])
        if match.forwards:  # the first or the last node of a neighbour's decomposition
            return steps | self._steps_of_all(consumers) | self._creators(match)
        commonplace = match.exact or family(self.nodes[key].op) in _COMMONPLACE
        unexplained = [c for c in consumers if commonplace or not self._explains(match.ops, c)]
        return steps | self._steps_of_all(unexplained) | self._dropped_no_ops(match)

    def _share_with_recomputations(self) -> None:
        """A backward graph's copy of a forward node is that node, whoever reads it there."""
        roles = {graph.name: graph.role for graph in self.stage.graphs}
        originals: dict[object, frozenset[int]] = defaultdict(frozenset)
        for key in (each for each in self.steps if roles[each[0]] == "forward"):
            originals[self.nodes[key].op, self.nodes[key].runs] |= self.steps[key]
        for key in (each for each in self.steps if roles[each[0]] == "backward"):
            if self.steps[key]:
                self.steps[key] |= originals[self.nodes[key].op, self.nodes[key].runs]

    def _is_unmistakable(self, key: Key, match: Match) -> bool:
        """Computed from other tensors by the same op as in eager: no coincidence does that."""
        node = self.nodes[key]
        return not match.forwards and bool(node.inputs) and family(node.op) not in _COMMONPLACE

    def _may_own(self, consumer: Key, key: Key) -> bool:
        """Whether the node may be part of its consumer's decomposition, and no eager op's twin."""
        if not self.nodes[key].inputs and self.matches[consumer].forwards:
            return True  # a constant without effect, as in a mask that masks nothing, fits any op
        return not any(self._feeds(op, consumer) for op in self.matches[key].ops)

    def _feeds(self, op: int, consumer: Key) -> bool:
        steps = self.steps[consumer]
        return not self.eager.reader_steps(op).isdisjoint(steps)

    def _explains(self, ops: frozenset[int], consumer: Key) -> bool:
        """Not across phases: a backward op may compute again what eager's forward had saved."""
        phases = {self.eager.steps[step].phase for step in self.steps[consumer]}
        return any(
            self._feeds(op, consumer)
            and phases == {self.eager.steps[self.eager.ops[op].step].phase}
            for op in ops
        )

    def _steps_of_all(self, keys: list[Key]) -> set[int]:
        return set().union(*(self.steps[key] for key in keys))

    def _creators(self, match: Match) -> set[int]:
        return self.eager.steps_of(op for op in match.equal if not self.eager.ops[op].forwards)

    def _dropped_no_ops(self, match: Match) -> set[int]:
        """A compiler that folds `x.mul(1)` into the node before it may keep the line of either."""
        return self.eager.steps_of(match.equal - self.claimed)

    def _fused_into(self, op: int) -> frozenset[int]:
        """The steps upstream of an op whose results no node holds: it has absorbed them."""
        if op not in self._hidden:
            hidden: set[int] = set()
            pending = [op]
            while pending:
                fresh = set(self.eager.ops[pending.pop()].inputs) - self.claimed - hidden
                hidden |= fresh
                pending += fresh
            self._hidden[op] = frozenset(self.eager.steps_of(hidden))
        return self._hidden[op]

    def _origins(self, key: Key) -> Origins:
        leader = self.leader(key)
        if not self.steps.get(leader):
            return self._by_line(self.nodes[key])
        match = self.matches[leader]
        # The ops with its very values come first: a node that claims nothing is blamed on them.
        matched = self.eager.steps_of(match.ops)
        indices = sorted(self.steps[leader], key=lambda index: (index not in matched, index))
        steps = [self.eager.steps[index] for index in indices]
        stands_in = not match.exact or self.claims[leader[0], match.ops] > len(match.ops)
        related = (each for step in steps for each in self._related(leader, step, stands_in))
        return Origins("tied", (*steps, *related))

    def _related(self, key: Key, step: Step, stands_in: bool) -> Iterator[Step]:
        """The origins that eager has no op for. `stands_in`: the node is no eager op's twin."""
        node, forward = self.nodes[key], self.eager.steps[step.call]
        kind = family(node.op)
        if stands_in or step.phase == "backward" or kind in _COMMONPLACE:
            # Functionalization rebuilds views where memory is written, and their backward too.
            yield from self.eager.aliases_of(step)
        if stands_in and step.phase == "accumulation":
            # Where a pass has made `x + x` into `x * 2`, a backward op does the summing.
            yield replace(forward, phase="backward")
        if stands_in and step.phase == "backward" and kind == "add":
            # An op that is decomposed before autograd accumulates within its own backward.
            yield replace(forward, phase="accumulation", annotation={})
        if stands_in and step.phase == "backward" and not node.inputs:
            yield forward  # equal constants are merged, and only backward may still need it
        if kind == "alias" and self.has_backward:
            # Checkpoints and in-place ops change how often autograd detaches a saved tensor.
            yield replace(forward, phase="backward") if step.phase == "forward" else forward

    def _by_line(self, node: GraphNode) -> Origins:
        seen = self.eager.seen_at(node.frame)
        if self.has_backward:
            phases: list[Literal["backward", "accumulation"]] = ["backward"]
            phases += ["accumulation"] if node.accumulates else []
            seen += [
                replace(
                    step, phase=phase, annotation={} if phase == "accumulation" else step.annotation
                )
                for step in seen
                for phase in phases
            ]
        return Origins("line", tuple(seen)) if seen else Origins("none")
