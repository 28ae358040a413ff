"""All that the harness knows about one field of `node.meta`. Each file of `fields/` has one."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from conformance.data.claims import IndexedStage
from conformance.data.plain import plain_copy
from conformance.data.results import Finding
from conformance.data.trace import GraphNode
from conformance.judge.exemptions import Exemption, apply_exemptions
from conformance.judge.rule import Fault, Judge, Outcome, Rule, Subject
from conformance.judge.tying.tied_stage import TiedStage


class StageKind(StrEnum):
    """The kinds of stage at which a field can be required. The reference prints these words."""

    ANY = "every stage, on nodes that have the field or whose `val` needs it"
    SYMBOLIC = "`symbolic`'s `captured`"
    DYNAMO = "Dynamo's `captured` and `pre_grad`"
    EXPORTED = "export's `captured`, `reloaded`, `reexported` and `unflattened`; `to_aot`"
    DECOMPOSED = "`decomposed`"
    JOINT = "`joint` and `partitioned`"
    JOINT_WITHOUT_DYNAMO = 'the same with `joint_from="module"`'
    SYMBOLIC_AOT = "`symbolic`'s `aot`"
    FROM_AOT = "`from_aot`, and `aot_inductor`'s `post_grad`"
    POST_GRAD = "`post_grad`"
    KERNELS = "`kernels`"
    COMPILED_AUTOGRAD = "compiled autograd's graphs"
    SAVED_PROGRAM = "an exported program that is audited without its model"
    FLOW = "a flow's stage that has the field"
    GAINED_IN_FLOW = "a flow's stage, on nodes made from nodes that had the field"


EVERY_KIND = frozenset(StageKind) - {StageKind.ANY}

# Those in which each node stands for a call of the model, as Dynamo or export saw it.
TRACED_FROM_THE_MODEL = frozenset(
    {
        StageKind.DYNAMO,
        StageKind.EXPORTED,
        StageKind.DECOMPOSED,
        StageKind.JOINT,
        StageKind.FROM_AOT,
        StageKind.POST_GRAD,
    }
)


@dataclass(frozen=True)
class LiveNode:
    """What a field is read from."""

    meta: Mapping[str, Any]
    source_key: str  # `source_fn_stack` or `torch_fn`: the one that its graph's tracer writes
    calls_graph: bool  # it only calls a submodule or a delegate
    inputs: Mapping[str, Mapping[str, Any]]  # the `meta` of each of its inputs, by name
    specs: Sequence[Any] | None = None  # its entries in an exported program's signature
    kind: str = "call"  # as in `GraphNode`
    owner: Any = None  # the exported program that its graph belongs to, or else the module

    @property
    def val(self) -> Any:
        return val_in(self.meta)


def val_in(meta: Mapping[str, Any]) -> Any:
    """Return a node's `val`, which Dynamo calls `example_value`."""
    return meta.get("val", meta.get("example_value"))


@dataclass(frozen=True)
class Script:
    """How a reproducer tests one key of `node.meta`, in Python with `$key` for that key.

    `expected` holds the key's entry in `Fault.right`. A script counts only if `holds` is false, and
    is true once `write` has run.
    """

    read: str = 'actual = node.meta.get("$key")'
    holds: str = "actual == expected"
    write: str = 'node.meta["$key"] = expected'


@dataclass(frozen=True)
class SnapshotText:
    """What a field adds to a node's row in a snapshot."""

    words: Callable[[GraphNode, IndexedStage], Iterable[str]]
    position: int = 100  # among the other fields' words
    in_heading: bool = False  # above the row, where it is printed only when it changes


@dataclass(frozen=True, kw_only=True)
class Field:
    """How one field of `node.meta` is read, judged, shown and reproduced.

    Only `keys`, `authority`, `show` and `judge` are required. The check has the name of its entry
    point, or of its file in `fields/`. That module's docstring says what the rule requires.
    """

    keys: tuple[str, ...]  # the keys of `node.meta`; whoever changes one is the culprit
    compared_with: tuple[str, ...] = ()  # other fields' keys, a change of which can make it wrong
    authority: str  # who says that the field must be right, such as a docstring of torch
    due: Collection[StageKind] = (StageKind.ANY,)  # the stages at which it is judged
    #: Turns the live `meta` into plain data for `GraphNode.meta`; by default it copies each key. A
    #: built-in field may also give attributes of `GraphNode`.
    read: Callable[[LiveNode], Mapping[str, Any]] | None = None
    show: Callable[[GraphNode], str]  # its value in a few words; empty if the node lacks it
    judge: Judge  # as for a `Rule`
    exemptions: Sequence[Exemption] = ()  # for built-in fields: the leniencies that they need
    #: A test for each key, such as `is_a(int)`. A value that fails it is `wrong`, and is not read.
    types: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    picks_origin: bool = False  # as for a `Rule`
    judge_stage: Callable[[TiedStage], Iterable[Finding]] | None = None  # as for a `Rule`
    snapshot: SnapshotText | None = None  # the words that it adds to a node's row in a snapshot
    #: The first snapshot format that marks the rows which this rule rejects. A field that is added
    #: to a released harness takes the next number, so that older snapshots are not held to it. With
    #: `None`, no snapshot marks them.
    since_format: int | None = 2
    scripts: Mapping[str, Script] = field(default_factory=dict)  # how a reproducer asserts each key
    #: Gives something that equals a later result for as long as no pass has changed the value.
    comparable: Callable[[Any], object] | None = None

    def read_from(self, node: LiveNode) -> Mapping[str, Any]:
        if self.read:
            return self.read(node)
        return {key: plain_copy(node.meta.get(key)) for key in self.keys}

    @cached_property
    def rule(self) -> Rule:
        judge_value = apply_exemptions(self.judge, self.exemptions)

        def judge(subject: Subject) -> Outcome | None:
            for key, text in subject.node.ill_typed.items():
                if key in self.types:
                    return Fault("wrong", f"a `{key}` of the type that torch gives it", text)
            return judge_value(subject)

        return Rule(judge, self.picks_origin, self.judge_stage)


@dataclass(frozen=True, eq=False, slots=True)
class ByIdentity:
    """A value that equals only itself, as tensors and SymInts do not."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and self.value is other.value


def is_a(kind: type) -> Callable[[Any], bool]:
    """Return a test for `Field.types` that takes exactly this type."""
    return lambda value: type(value) is kind


def is_named_pair(value: Any) -> bool:
    """Whether it is a name with one more item, as the entries of torch's stacks are."""
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)
