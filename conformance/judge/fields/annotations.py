"""`custom` is exactly the annotation that was active when the op ran, with the same values and
types. A backward node has that of its forward op. Tags that a pass added are kept, and so are the
keys of the graph's own `meta["custom"]`. A node that calls a partition only has values that some
node in the partition has.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from conformance.data.annotations import (
    MODULE_LABEL,
    Annotation,
    annotation_json,
    annotation_text,
    split_annotation,
)
from conformance.data.claims import IndexedStage, is_users_edit
from conformance.data.trace import Graph, GraphNode, Step
from conformance.judge.exemptions import COMPILER_MADE
from conformance.judge.field import (
    TRACED_FROM_THE_MODEL,
    Field,
    LiveNode,
    Script,
    SnapshotText,
    StageKind,
)
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import (
    CORRECT,
    UNJUDGED,
    Correct,
    Fault,
    Outcome,
    Subject,
    of_calls,
    with_nested_calls,
)
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage


def _read(node: LiveNode) -> dict[str, Annotation | None]:
    users, torchs = split_annotation(node.meta.get("custom"))
    module = getattr(node.owner, "graph_module", node.owner) if node.kind == "output" else None
    graphs, _ = split_annotation(getattr(module, "meta", {}).get("custom"))
    return {"annotation": users, "torch_annotation": torchs, "graph_annotation": graphs or None}


def _show(node: GraphNode) -> str:
    return annotation_text(node.annotation) if node.annotation else ""


def _show_in_snapshot(node: GraphNode, _stage: IndexedStage) -> Iterator[str]:
    if node.annotation:
        yield f"annotated {_show(node)}"


def _judge(subject: Subject) -> Outcome | None:
    if subject.node.kind in ("input", "attribute"):
        parents = [parent for parent in _find_tagged_parents(subject) if parent.kind != "call"]
        if not any(_extract_tags(subject, parent) for parent in parents):
            return None
        return _compare(subject, {}, _extract_tags(subject, subject.node), parents)
    return _judge_graph(subject) if subject.node.kind == "output" else _judge_call(subject)


def _judge_graph(subject: Subject) -> Outcome | None:
    """Check, on the first graph's output node, that the stage has its graphs' former annotation.

    Export carries that from program to program. AOTAutograd does not, and no reader looks there.
    """
    tied = subject.tied
    if subject.graph is not tied.stage.graphs[0] or tied.pairs_backward:
        return None
    earlier = [graph for stage in tied.ancestors for graph in stage.stage.graphs]
    if not _merge_graph_annotations(earlier):
        return None
    parents = {parent.id for _, node in tied.stage.nodes() for parent in node.parents}
    sources = (graph for graph in earlier if any(node.id in parents for node in graph.nodes))
    had, has = _merge_graph_annotations(sources), _merge_graph_annotations(tied.stage.graphs)
    expected = had | has if tied.author else has | had  # the user's code may change a value
    if expected == has:
        return CORRECT if had else None
    fault = make_annotation_fault(expected, has, ("of-the-graph",))
    return replace(fault, right={}, author=tied.author)


def _merge_graph_annotations(graphs: Iterable[Graph]) -> Annotation:
    outputs = (node for graph in graphs if not graph.within for node in graph.nodes[-1:])
    return {k: v for node in outputs for k, v in node.meta.get("graph_annotation", {}).items()}


def _judge_nested_call(subject: Subject, inside: list[GraphNode | Step]) -> Outcome:
    """Check that something inside has each value that the call has for a key of the model's."""
    actual = subject.node.annotation
    claimed = actual.items() - _extract_tags(subject, subject.node).items()
    false = claimed - {item for inner in inside for item in inner.annotation.items()}
    if not false:
        return CORRECT if claimed else UNJUDGED
    true = {key: value for inner in reversed(inside) for key, value in inner.annotation.items()}
    expected = dict(actual.items() - false) | {key: true[key] for key, _ in false if key in true}
    return make_annotation_fault(expected, actual)


@of_calls
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    parents = _find_tagged_parents(subject)
    # Gradient accumulation inherits no annotation from the op that it comes after.
    if truth.phase == "accumulation" and any(p.phase == truth.phase for p in node.parents):
        outcome = _compare(subject, truth.annotation, node.annotation, [])
        is_tagged = any(_extract_tags(subject, parent) for parent in parents)
        return Correct(Leniency.UNTAGGED_SUM) if outcome == CORRECT and is_tagged else outcome
    return _compare(subject, truth.annotation, node.annotation, parents)


def _compare(
    subject: Subject, true: Annotation, actual: Annotation, parents: list[GraphNode]
) -> Outcome:
    """Compare with eager's annotation. A pass may add or change tags, but lose none of a parent."""
    own, stage = _extract_tags(subject, subject.node), subject.tied.stage
    inherited = [true | _extract_tags(subject, parent) for parent in parents] or [true]
    if actual in inherited:
        is_the_only = inherited.count(actual) == len(inherited)
        return CORRECT if is_the_only else Correct(Leniency.ANY_PARENTS_TAGS)
    may_add = is_users_edit(stage, subject.node, "annotations")
    added = {key: value for key, value in own.items() if may_add and key != MODULE_LABEL}
    leniency = Leniency.TAG_ADDED if added else Leniency.LABEL_BEGINS
    if MODULE_LABEL in own and not parents and not subject.node.parents:
        added[MODULE_LABEL] = own[MODULE_LABEL]
    choices = [annotation | added for annotation in inherited]
    if actual in choices:
        return Correct(leniency)
    traits = []
    if actual.items() - own.items() == true.items():
        traits.append("pass-tag")
    if _was_set_by_a_caller(subject, dict(true.items() - actual.items())):
        traits.append("callers-region")
    return make_annotation_fault(choices[0], actual, tuple(traits))


def make_annotation_fault(
    expected: Annotation, actual: Annotation, traits: tuple[str, ...] = ()
) -> Fault:
    """Describe how an annotation differs: keys are missing, leaked in, or wrong."""
    kind = "wrong"
    if actual.items() < expected.items():
        kind = "missing"
    elif actual.items() > expected.items():
        kind = "leaked"
    right = annotation_json(expected)
    return Fault(kind, right, annotation_json(actual), traits, {"custom": right})


def _was_set_by_a_caller(subject: Subject, lost: Annotation) -> bool:
    """Whether all that is lost was active outside the frame at which the node's graph begins."""
    frames = subject.truth.frames if subject.truth else ()
    outside = frames[: len(frames) - len(subject.node.frames)]
    lines = subject.tied.eager.lines_by_stack.get(outside, ())
    return bool(lost) and any(lost.items() <= line.annotation.items() for line in lines)


def _find_tagged_parents(subject: Subject) -> list[GraphNode]:
    """Return the node's parents, if a pass has added tags at any earlier stage."""
    tied = subject.tied
    has_tags = any(map(_has_tags, tied.ancestors))
    return tied.parents(subject.graph, subject.node) if has_tags else []


def _extract_tags(subject: Subject, node: GraphNode) -> Annotation:
    """Return the part of a node's annotation whose keys no `annotate` of the model uses."""
    used = subject.tied.eager.annotation_keys
    return {key: value for key, value in node.annotation.items() if key not in used}


@once_per_stage
def _has_tags(tied: TiedStage) -> bool:
    used = tied.eager.annotation_keys
    return any(node.annotation.keys() - used for _, node in tied.stage.nodes())


_SCRIPT = Script(
    read="""
custom = node.meta.get("custom", {})
actual = {k: v for k, v in custom.items() if not k.startswith("_torchdynamo") and k != "call_id"}
same = {k for k, v in actual.items() if k in expected and expected[k] in (v, repr(v))}
""",
    holds="actual.keys() == expected.keys() == same",
)

FIELD = Field(
    keys=("custom",),
    authority="torch promises it in the docstring of `annotate` (fx/traceback.py)",
    due={
        *TRACED_FROM_THE_MODEL,
        StageKind.JOINT_WITHOUT_DYNAMO,
        StageKind.COMPILED_AUTOGRAD,
        StageKind.FLOW,
    },
    read=_read,
    show=_show,
    judge=with_nested_calls(_judge, _judge_nested_call),
    exemptions=COMPILER_MADE,
    picks_origin=True,
    snapshot=SnapshotText(_show_in_snapshot, position=3, in_heading=True),
    scripts={"custom": _SCRIPT},
)
