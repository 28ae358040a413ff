"""Every node that `from_node` names, at any depth, is related to this node: it comes from the same
call of the model, or this node replaced it, or torch rebuilt this node as a view for it.
"""

from collections.abc import Iterable

from conformance.data.claims import provenance, provenance_text
from conformance.data.trace import NodeSource, Step
from conformance.judge.field import Field, Script, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, Correct, Fault, Outcome, Subject, of_calls
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_NO_CALL = None  # stands among the calls for an input or a constant


@of_calls
def _judge(subject: Subject, truth: Step) -> Outcome | None:
    node = subject.node
    chain = [
        entry for entry in zip(provenance(node), node.named_sources, strict=False) if entry[0].name
    ]
    if not chain or truth.phase != "forward" or not subject.tied.ancestors:
        return None  # what a first stage names was gone before anything was tied
    ours = {step.call for step in subject.origins.steps}
    ours_too = ours | _find_calls(
        subject.tied, [*node.stands_in_for, *(parent.id for parent in node.parents)]
    )
    false = [source for source, ids in chain if not _is_true(subject, source, ids, ours_too)]
    if not false:
        names_no_call = any(
            ids is not None and not _find_calls(subject.tied, ids) for _, ids in chain
        )
        return Correct(Leniency.TEMPLATE_SOURCE) if names_no_call else CORRECT
    if len(false) == len(chain) and "provenance" in subject.tied.stage.supplies:
        return None  # that rule reports a chain with no true entry
    actual = [f"{source.name} ({provenance_text(source)})" for source in false]
    right = {"from_node": [source.name for source in false]}
    return Fault("leaked", "only the node's own ancestors", actual, right=right)


def _is_true(
    subject: Subject, source: NodeSource, ids: tuple[int, ...] | None, ours: set[int | None]
) -> bool:
    if ids is None:  # it was not made from a node, so only its name can speak for it
        parents = subject.tied.parents(subject.graph, subject.node)
        known = {(entry.name, entry.target) for parent in parents for entry in provenance(parent)}
        return (source.name, source.target) in known | {
            (parent.name, parent.target) for parent in parents
        }
    theirs = _find_calls(subject.tied, ids)
    return not theirs or not ours.isdisjoint(theirs)


def _find_calls(tied: TiedStage, ids: Iterable[int]) -> set[int | None]:
    """Return the calls of eager's that these frozen nodes are tied to."""
    indexes = [_index_calls_by_id(stage) for stage in (tied, *tied.ancestors)]
    return {call for number in ids for index in indexes for call in index.get(number, ())}


@once_per_stage
def _index_calls_by_id(tied: TiedStage) -> dict[int, list[int | None]]:
    return {
        node.id: [step.call for step in tied.origins[graph.name, node.name].steps]
        if node.kind == "call"
        else [_NO_CALL]
        for graph, node in tied.stage.nodes()
    }


# `expected` has the names that must not be in the chain.
_SCRIPT = Script(
    read="""
sources = list(node.meta.get("from_node") or ())
for source in sources:
    sources += source.from_node
actual = [source.name for source in sources]
""",
    holds="not {*actual} & {*expected}",
    write='node.meta["from_node"] = []',
)

FIELD = Field(
    keys=("from_node",),
    authority="torch intends it: see `NodeSource` (fx/traceback.py)",
    since_format=3,
    due={StageKind.ANY},
    read=lambda _node: {},  # `provenance` has read it
    show=lambda node: ", ".join(source.name for source in provenance(node) if source.name),
    judge=_judge,
    scripts={"from_node": _SCRIPT},
)
