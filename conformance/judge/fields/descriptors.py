"""The joint graph's `desc` names the parameter, buffer, input, tangent, output or gradient that
is really there.
"""

from collections.abc import Iterator
from typing import Any

from conformance.data.claims import IndexedStage
from conformance.data.plain import leaves
from conformance.data.trace import GraphNode, Value
from conformance.data.values import same_values
from conformance.judge.field import Field, LiveNode, Script, SnapshotText, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, UNJUDGED, Correct, Fault, Outcome, Subject

_WORDS = {
    "ParamAOTInput": ("parameter {}", "target"),
    "BufferAOTInput": ("buffer {}", "target"),
    "PlainAOTInput": ("input {}", "idx"),
    "PlainAOTOutput": ("output {}", "idx"),
    "TangentAOTInput": ("tangent of {}", "output"),
    "GradAOTOutput": ("gradient of {}", "grad_of"),
    "InputMutationAOTOutput": ("mutated {}", "mutated_input"),
    "IntermediateBaseAOTOutput": ("base of {}", "base_of"),
    "ViewBaseAOTInput": ("base of {}", "base_of"),
    "SyntheticBaseAOTInput": ("base of {}", "base_of"),
    "SavedForBackwardsAOTOutput": ("saved", "idx"),
    "SavedForBackwardsNoVcCheckAOTOutput": ("saved", "idx"),
    # A subclass's inner tensors go by the name of the tensor that wraps them.
    "SubclassGetAttrAOTInput": ("{}", "base"),
    "SubclassGetAttrAOTOutput": ("{}", "base"),
}
_CHECKABLE = ("output", "gradient", "tangent of output", "parameter", "buffer", "input")


def _read(node: LiveNode) -> dict[str, tuple[str | None, ...]]:
    return {"descriptors": tuple(map(_describe, leaves(node.meta.get("desc", []))))}


def _describe(descriptor: Any) -> str | None:
    """Put one of AOTAutograd's descriptors into the words that the harness uses for tensors."""
    if descriptor is None or isinstance(descriptor, str | int):
        return None if descriptor is None else str(descriptor)
    kind = type(descriptor).__name__
    if kind not in _WORDS:
        return kind
    words, attribute = _WORDS[kind]
    return words.format(_describe(getattr(descriptor, attribute)))


def _show_in_snapshot(node: GraphNode, stage: IndexedStage) -> list[str]:
    # Elsewhere they are left over from an inner trace, and describe its arguments.
    if "descriptors" not in stage.stage.supplies or node.kind == "call":
        return []
    if node.kind == "output":
        return [descriptor or "nothing" for descriptor in node.descriptors]
    return [f"described as {descriptor}" for descriptor in node.descriptors]


def _judge(subject: Subject) -> Outcome | None:
    node, graph = subject.node, subject.graph
    is_whole = (
        graph.role == "joint" or len([g for g in subject.tied.stage.graphs if not g.within]) == 1
    )
    if node.kind not in ("input", "output") or graph.within or not is_whole:
        return None
    if not node.descriptors:
        if node.kind == "output" and not node.inputs:
            return None
        expected = node.holds[0] if node.holds else "a descriptor"
        return Fault("missing", expected, None, right={"desc": "a descriptor"})
    if node.holds:
        claimed = ", ".join(filter(None, node.descriptors))
        if claimed.startswith("base of"):
            return Correct(Leniency.SHARED_BASE)
        return CORRECT if claimed in node.holds else Fault("wrong", node.holds[0], claimed)
    if not node.runs:
        return UNJUDGED
    outcomes = sorted(_judge_values(subject, node), key=lambda outcome: outcome == UNJUDGED)
    return outcomes[0] if outcomes else CORRECT


def _judge_values(subject: Subject, node: GraphNode) -> Iterator[Outcome]:
    """Check tangents, outputs and gradients by their values, as they have no identity."""
    named = subject.tied.eager.witness.named_values
    if len(node.runs[0]) != len(node.descriptors):
        yield Fault("wrong", f"{len(node.runs[0])} descriptors", len(node.descriptors))
    for claimed, value in zip(node.descriptors, node.runs[0], strict=False):
        if value is None or _is_one_of(value, named.get(claimed or "", ())):
            continue
        if claimed is not None and not claimed.startswith(_CHECKABLE):
            continue
        kinds = ("tangent",) if node.kind == "input" else ("output", "gradient")
        true = [
            n for n, values in named.items() if n.startswith(kinds) and _is_one_of(value, values)
        ]
        if true and value.norm > 0:
            yield Fault("wrong" if claimed else "missing", true[0], claimed)
        elif claimed:  # eager has no such value, which is a matter for `outputs` and `gradients`
            yield UNJUDGED


def _is_one_of(value: Value, values: tuple[Value, ...]) -> bool:
    return any(
        same_values(value, other) and value.type.shape == other.type.shape for other in values
    )


FIELD = Field(
    keys=("desc",),
    authority="torch promises it in the docstring of `aot_export_joint_with_descriptors` "
    "(_functorch/aot_autograd.py)",
    due={StageKind.JOINT, StageKind.JOINT_WITHOUT_DYNAMO},
    read=_read,
    show=lambda node: ", ".join(filter(None, node.descriptors)),
    judge=_judge,
    types={"desc": lambda value: not any(isinstance(leaf, str | int) for leaf in leaves(value))},
    snapshot=SnapshotText(_show_in_snapshot, position=4),
    scripts={"desc": Script(holds="actual not in (None, [])")},
)
