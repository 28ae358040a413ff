"""`partitioner_tag` says truly whether a node is forward or backward. A backward node has the
`seq_nr` of a node of its own forward call. A forward node does not get a new `seq_nr` if its
backward would then have no partner.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from conformance.data.claims import IndexedStage
from conformance.data.ops import short_name
from conformance.data.trace import GraphNode, Step
from conformance.judge.exemptions import COMPILER_MADE, Exemption
from conformance.judge.field import Field, LiveNode, Script, SnapshotText, StageKind, is_a
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, UNJUDGED, Correct, Fault, Outcome, Subject, of_calls
from conformance.judge.tying.origins import Origins
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_TAGS: dict[str, Literal["forward", "backward"]] = {
    "is_forward": "forward",
    "must_be_in_forward": "forward",
    "is_backward": "backward",
    "must_be_in_backward": "backward",
}


def _read(node: LiveNode) -> dict[str, object]:
    meta = node.meta
    return {
        "partitioner_tag": _TAGS.get(meta.get("partitioner_tag", "")),
        "seq_nr": meta.get("seq_nr"),
        "accumulates": bool(meta.get("is_gradient_acc")),
    }


def _show_in_snapshot(node: GraphNode, stage: IndexedStage) -> Iterator[str]:
    if node.kind == "call" and node.accumulates:
        yield "accumulates gradients"
    elif node.kind == "call" and node.backward:
        partner = None if node.seq_nr is None else stage.forward_partners.get(node.seq_nr)
        yield f"backward of {short_name(partner.op)}" if partner else "backward, unpaired"


def _judge(subject: Subject) -> Outcome | None:
    return _judge_call(subject) if subject.has_backward else None


@of_calls
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node, tag = subject.node, subject.node.partitioner_tag
    phase = "forward" if truth.phase == "forward" else "backward"
    if tag != phase:
        kind, actual = ("wrong", f"tagged {tag}") if tag else ("missing", None)
        return Fault(kind, f"tagged {phase}", actual, ("tag",), {"partitioner_tag": phase})
    if node.accumulates != (truth.phase == "accumulation"):
        actual = "accumulation" if node.accumulates else phase
        return Fault("wrong", truth.phase, actual, right={"is_gradient_acc": not node.accumulates})
    if node.seq_nr is None:
        return Fault("missing", "a seq_nr", None, ("seq_nr",), {"seq_nr": []})
    if truth.phase == "backward":
        return _judge_partner(subject, truth)
    return (_judge_new_number(subject) if truth.phase == "forward" else None) or CORRECT


def _judge_new_number(subject: Subject) -> Fault | None:
    """Check that a forward node has not given up a number that only backward nodes have now."""
    node, tied = subject.node, subject.tied
    parents = tied.parents(subject.graph, node) if node.parents else []
    former = [parent.seq_nr for parent in parents if parent.partitioner_tag == "forward"]
    if node.seq_nr in former:
        return None
    for orphan in filter(None, map(_index_unpaired_backward(tied).get, former)):
        expected = f"the seq_nr of its backward, {orphan.op}"
        return Fault("wrong", expected, "a new seq_nr", ("seq_nr", "renumbered"))
    return None


@once_per_stage
def _index_unpaired_backward(tied: TiedStage) -> dict[int | None, GraphNode]:
    """Map each `seq_nr` that no forward node of the stage has to a backward node that has it."""
    paired = {None, *_index_forward_by_seq_nr(tied)}
    backward = (node for _, node in tied.stage.nodes() if node.backward and not node.accumulates)
    return {node.seq_nr: node for node in backward if node.seq_nr not in paired}


def _judge_partner(subject: Subject, truth: Step) -> Outcome:
    """Check that a backward node shares its `seq_nr` with a node of its own forward call."""
    tied = subject.tied
    partners = [
        partner
        for stage in (tied, *(ancestor for ancestor in tied.ancestors if ancestor.pairs_backward))
        for partner in _index_forward_by_seq_nr(stage).get(subject.node.seq_nr, ())
    ]
    if own := [(node, origins) for node, origins in partners if _is_forward_of(truth, origins)]:
        is_here = any(node.id in tied.by_id for node, _ in own)
        return CORRECT if is_here else Correct(Leniency.EARLIER_PARTNER)
    # An op without a gradient repeats the number of the op before it, which may be gone by now.
    rivals = [
        node
        for node, origins in partners
        if any(_has_own_number(subject, step, truth) for step in origins.steps)
    ]
    if not rivals and subject.graph.role != "joint":
        return UNJUDGED
    expected = f"paired with {truth.function or 'an op of this line'}"
    actual = f"paired with {rivals[0].op}" if rivals else "paired with no forward op"
    names = [node.name for node in _find_forward_nodes(subject, truth)]
    if not (rivals or names) and truth.call >= 0:
        return Fault("wrong", expected, actual, ("seq_nr", "no-forward-node"))
    return Fault("wrong", expected, actual, ("seq_nr",), {"seq_nr": names} if names else {})


def _has_own_number(subject: Subject, step: Step, truth: Step) -> bool:
    """Whether a forward step has a `seq_nr` of its own, and does not repeat that of `truth`.

    The next call with a gradient may begin with ops that have none, as attention's mask does.
    """
    differentiated = subject.tied.eager.differentiated
    if step.call not in differentiated:
        return False
    is_next = step.call > truth.call and differentiated.isdisjoint(range(truth.call + 1, step.call))
    return not (is_next and not any(_find_forward_nodes(subject, truth)))


def _find_forward_nodes(subject: Subject, truth: Step) -> Iterator[GraphNode]:
    """Yield the nodes of the stage that stand for the forward call of this backward step."""
    forward = (
        entry for nodes in _index_forward_by_seq_nr(subject.tied).values() for entry in nodes
    )
    return (node for node, origins in forward if _is_forward_of(truth, origins))


def _is_forward_of(truth: Step, origins: Origins) -> bool:
    forward = (step for step in origins.steps if step.phase == "forward")
    return any(truth.call in (step.call, step.custom_function) for step in forward)


@once_per_stage
def _index_forward_by_seq_nr(tied: TiedStage) -> dict[int | None, list[tuple[GraphNode, Origins]]]:
    numbered = defaultdict(list)
    for graph, node in tied.stage.nodes():
        if node.kind == "call" and not node.backward:
            numbered[node.seq_nr].append((node, tied.origins[graph.name, node.name]))
    return dict(numbered)


def _is_in_forward_subgraph(subject: Subject) -> bool:
    truth = subject.truth
    return bool(subject.graph.within) and truth is not None and truth.phase == "forward"


_EXEMPTIONS = (
    Exemption(Leniency.FORWARD_SUBGRAPH, ("missing",), _is_in_forward_subgraph, trait="tag"),
    Exemption(Leniency.NO_FORWARD_NODE, ("wrong",), lambda _subject: True, trait="no-forward-node"),
    *COMPILER_MADE,
)
_SCRIPTS = {
    "partitioner_tag": Script(
        holds='(actual or "").endswith(expected)', write='node.meta["$key"] = f"is_{expected}"'
    ),
    "is_gradient_acc": Script(holds="bool(actual) is expected"),
    # `expected` names the forward nodes that it may be paired with. If it is empty, any will do.
    "seq_nr": Script(
        read="""
nodes = [n for modules in graphs.values() for module in modules for n in module.graph.nodes]
forward = [n for n in nodes if n.meta.get("partitioner_tag", "").endswith("forward")]
actual = [n.name for n in forward if n.meta.get("seq_nr") == node.meta.get("seq_nr")]
""",
        holds='{*actual} & {*expected} if expected else "seq_nr" in node.meta',
        write="""
partners = [n.meta["seq_nr"] for n in forward if n.name in expected]
node.meta["seq_nr"] = partners[0] if partners else 0
""",
    ),
}

FIELD = Field(
    keys=("seq_nr", "partitioner_tag", "is_gradient_acc"),
    authority="torch intends it: see the docstring of `_get_seq_nr` (fx/proxy.py)",
    due={
        StageKind.JOINT,
        StageKind.JOINT_WITHOUT_DYNAMO,
        StageKind.SYMBOLIC_AOT,
        StageKind.FROM_AOT,
        StageKind.POST_GRAD,
    },
    read=_read,
    show=lambda node: f"{node.partitioner_tag or 'no tag'}, seq_nr {node.seq_nr}",
    judge=_judge,
    types={"seq_nr": is_a(int), "partitioner_tag": is_a(str), "is_gradient_acc": is_a(bool)},
    exemptions=_EXEMPTIONS,
    picks_origin=True,
    snapshot=SnapshotText(_show_in_snapshot, position=2),
    scripts=_SCRIPTS,
)
