"""What a rule is: a function from one node, with the truth about it, to an outcome."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.structs import replace

from conformance.data.results import Finding
from conformance.data.trace import Author, Graph, GraphNode, Step
from conformance.judge.leniencies import Leniency
from conformance.judge.tying.origins import Origins
from conformance.judge.tying.tied_stage import TiedStage


@dataclass(frozen=True)
class Correct:
    """The node has the field, with the true value."""

    leniency: Leniency | None = field(default=None, compare=False)  # without which it is a fault
    kind: ClassVar[str] = "correct"


@dataclass(frozen=True)
class Unjudged:
    """The node should carry the field, but the truth about it is not known."""

    kind: ClassVar[str] = "unjudged"


@dataclass(frozen=True)
class Exempt:
    """The rule is not held against the node, for this reason."""

    reason: str
    kind: ClassVar[str] = "exempt"


@dataclass(frozen=True)
class Fault:
    """The node's field is missing, wrong, or there where it should not be."""

    kind: str  # missing, wrong or leaked
    expected: object  # in words, for people
    actual: object
    traits: tuple[str, ...] = ()  # circumstances that known defects can match on
    #: The key of `meta` that is at fault, and its right value as plain data, for a reproducer.
    right: Mapping[str, object] = field(default_factory=dict)
    author: Author | None = None  # if not whoever made the node or last changed the field


Outcome = Correct | Unjudged | Exempt | Fault
CORRECT = Correct()
UNJUDGED = Unjudged()


@dataclass(frozen=True)
class Subject:
    """A node to judge, with what eager did."""

    #: The node as plain data. `node.meta` has a copy of each key that is not torch's. Numbers,
    #: strings, lists and tuples are copied, and so are dicts, with their keys as text. A set
    #: becomes a sorted list, an enum its name, and any other object the text `<ItsClass>`.
    node: GraphNode
    graph: Graph  # the graph that holds it
    tied: TiedStage
    origins: Origins  # all the eager calls that it may stand for
    truth: Step | None  # the one that best fits the node's metadata; None if none is known

    @property
    def has_backward(self) -> bool:
        return self.tied.has_backward and not self.graph.inference

    @property
    def uses_fwd_keys(self) -> bool:
        """Whether it is a backward node that holds its forward op's stacks in the `fwd_` keys."""
        return (
            self.truth is not None and self.truth.phase == "backward" and self.tied.pairs_backward
        )


Judge = Callable[[Subject], Outcome | None]


@dataclass(frozen=True)
class Rule:
    """A check that is applied to every node. `judge` returns None for one that it is not about."""

    judge: Judge  # takes a `Subject`; returns `CORRECT`, `UNJUDGED`, a `Fault` or an `Exempt`
    #: On a fused node, all the rules with this mark must agree with one and the same eager call.
    picks_origin: bool = False
    judge_stage: Callable[[TiedStage], Iterable[Finding]] | None = None  # judges a whole stage


def of_calls(judge: Callable[[Subject, Step], Outcome | None]) -> Judge:
    """Apply a judge to call nodes only, and hand it the eager call that the node is tied to."""

    def judge_any(subject: Subject) -> Outcome | None:
        if subject.node.kind != "call":
            return None
        return UNJUDGED if subject.truth is None else judge(subject, subject.truth)

    return judge_any


def with_nested_calls(
    judge: Judge, judge_call: Callable[[Subject, list[GraphNode | Step]], Outcome]
) -> Judge:
    """Add a judge for the call of a nested graph, such as a partition, which has no origin itself.

    It is handed what is inside: each call node, and each eager call that one is tied to.
    """

    def judge_any(subject: Subject) -> Outcome | None:
        inside = subject.tied.look_inside(subject.graph, subject.node)
        return judge_call(subject, inside) if inside else judge(subject)

    return judge_any


def at_line_of(finding: Finding, nodes: Iterable[GraphNode]) -> Finding:
    """Place a kernel's finding at the line of the first of its nodes that has one."""
    for frame in filter(None, (node.frame for node in nodes)):
        return replace(finding, source=frame.text, file=frame.file, line=frame.line)
    return finding
