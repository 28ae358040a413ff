"""What a rule is: a function from one node, with the truth about it, to an outcome."""

import importlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from conformance.basics.entry_points import extension_names, load_extension
from conformance.checks.tying.eager_index import EagerIndex
from conformance.checks.tying.origins import Key, Origins
from conformance.checks.tying.plumbing import plumbing_nodes
from conformance.data.results import Finding
from conformance.data.trace import Frame, Graph, GraphNode, Stage, Step

_ENTRY_POINTS = "conformance.rules"
_OF_ANY_EXPORTED_PROGRAM = ("stack_trace", "module_stack", "value_meta")


@dataclass(frozen=True)
class Correct:
    pass


@dataclass(frozen=True)
class Unjudged:
    """The node should carry the field, but the truth about it is not known."""


@dataclass(frozen=True)
class Exempt:
    reason: str


@dataclass(frozen=True)
class Fault:
    kind: str  # missing, wrong or leaked
    expected: object
    actual: object
    traits: tuple[str, ...] = ()


Outcome = Correct | Unjudged | Exempt | Fault
CORRECT = Correct()
UNJUDGED = Unjudged()


@dataclass(frozen=True)
class TiedStage:
    stage: Stage
    eager: EagerIndex
    origins: dict[Key, Origins]
    ancestors: tuple["TiedStage", ...]  # nearest first

    def parents(self, graph: Graph, node: GraphNode) -> list[GraphNode]:
        """The nodes that it came from: as observed, or else its likes in the stage before."""
        observed = [
            each.by_id[parent.id]
            for parent in node.parents
            for each in self.ancestors
            if parent.id in each.by_id
        ]
        if observed or not self.ancestors:
            return observed
        likes = (
            self.ancestors[0].by_likeness.get(each, ()) for each in self._likeness(graph, node)
        )
        return next(filter(None, map(list, likes)), [])

    def _likeness(self, graph: Graph, node: GraphNode) -> list[object]:
        """The closest first."""
        if node.kind != "call":
            return [*node.holds, node.name]
        calls = tuple(step.call for step in self.origins[graph.name, node.name].steps)
        return [(node.op, calls, node.name), (node.op, calls), (node.op, node.name)]

    @cached_property
    def by_likeness(self) -> dict[object, list[GraphNode]]:
        alike = defaultdict(list)
        for graph, node in self.stage.nodes():
            for likeness in self._likeness(graph, node):
                alike[likeness].append(node)
        return dict(alike)

    @cached_property
    def by_key(self) -> dict[Key, GraphNode]:
        return {(graph.name, node.name): node for graph, node in self.stage.nodes()}

    @cached_property
    def by_id(self) -> dict[int, GraphNode]:
        return {node.id: node for _, node in self.stage.nodes()}

    @cached_property
    def inputs_by_id(self) -> dict[int, list[GraphNode]]:
        return {
            node.id: [self.by_key[graph.name, name] for name in node.inputs]
            for graph, node in self.stage.nodes()
        }

    @cached_property
    def callers(self) -> tuple[Frame, ...]:
        """The lines that called the frames which Dynamo compiled for the first stage."""
        first = self.ancestors[-1].stage.graphs if self.ancestors else ()
        return tuple({frame: None for graph in first for frame in graph.callers})

    @cached_property
    def call_numbers(self) -> dict[tuple[str, str | None], set[tuple[int, int]]]:
        """By graph and module: which of eager's calls its nodes give which number."""
        numbers = defaultdict(set)
        for graph, node in self.stage.nodes():
            steps = self.origins.get((graph.name, node.name), Origins("none")).steps
            if len({step.modules for step in steps}) == 1:
                for claimed, true in zip(
                    node.module_calls[::-1], steps[0].modules[::-1], strict=False
                ):
                    numbers[graph.name, claimed.path].add((true.index, claimed.index))
        return dict(numbers)

    def steps_of_handle(self, handle: int) -> tuple[Step, ...]:
        """What the nodes with this debug handle came from, in the first stage that has it."""
        stages = (*reversed(self.ancestors), self)
        return next(filter(None, (each.by_handle.get(handle) for each in stages)), ())

    @cached_property
    def by_handle(self) -> dict[int, tuple[Step, ...]]:
        steps: dict[int, tuple[Step, ...]] = {}
        for key, origins in self.origins.items():
            for handle in self.by_key[key].debug_handles if key in self.by_key else ():
                steps.setdefault(handle, origins.steps)
        return steps

    @property
    def pairs_backward(self) -> bool:
        """Whether AOTAutograd made this stage, and so keeps `fwd_` fields on backward nodes."""
        return "autograd_pairing" in self.stage.supplies

    @cached_property
    def has_backward(self) -> bool:
        return any(graph.role != "forward" for graph in self.stage.graphs)

    @cached_property
    def has_tags(self) -> bool:
        """Whether some node has a key in `custom` that no `annotate` of the model uses."""
        used = self.eager.annotation_keys
        return any(node.annotation.keys() - used for _, node in self.stage.nodes())

    @cached_property
    def plumbing(self) -> set[Key]:
        return plumbing_nodes(self.stage)

    @cached_property
    def by_name(self) -> dict[str, list[tuple[GraphNode, Origins | None]]]:
        named = defaultdict(list)
        for graph, node in self.stage.nodes():
            named[node.name].append((node, self.origins.get((graph.name, node.name))))
        return dict(named)

    @cached_property
    def forward_by_seq_nr(self) -> dict[int | None, list[tuple[GraphNode, Origins]]]:
        numbered = defaultdict(list)
        for graph, node in self.stage.nodes():
            if node.kind == "call" and not node.backward:
                numbered[node.seq_nr].append((node, self.origins[graph.name, node.name]))
        return dict(numbered)


@dataclass(frozen=True)
class Subject:
    """A node to judge. `truth` is the origin that agrees with most of what the node claims."""

    node: GraphNode
    graph: Graph
    tied: TiedStage
    origins: Origins
    truth: Step | None

    @property
    def has_backward(self) -> bool:
        return self.tied.has_backward and not self.graph.inference


@dataclass(frozen=True)
class Rule:
    """`judge` returns None for a node that the rule is not about."""

    judge: Callable[[Subject], Outcome | None]
    # The rules with this mark must all agree with one and the same origin.
    picks_origin: bool = False
    judge_stage: Callable[[TiedStage], Iterable[Finding]] | None = None


@cache
def built_in_rules() -> dict[str, Rule]:
    names = sorted(path.stem for path in (Path(__file__).parent / "rules").glob("[!_]*.py"))
    return {name: importlib.import_module(f"{__package__}.rules.{name}").RULE for name in names}


@cache
def added_rules() -> dict[str, Rule]:
    names = extension_names(_ENTRY_POINTS)
    return {name: load_extension(_ENTRY_POINTS, name, Rule) for name in names}


def rules_at(stage: Stage) -> dict[str, Rule]:
    names = _OF_ANY_EXPORTED_PROGRAM if stage.is_truth else stage.supplies
    supplied = {name: rule for name, rule in built_in_rules().items() if name in names}
    return supplied | added_rules()


def check_names() -> list[str]:
    """The checks whose findings a known defect can explain."""
    others = ["outputs", "gradients", "mutations", "capture", "expect", "original_aten"]
    return [*built_in_rules(), *extension_names(_ENTRY_POINTS), *others]
