"""`val` or `example_value` is there, with the dtype, shape, device and layout of the real value."""

import re

from conformance.checks.exemptions import compiler_made
from conformance.checks.rule import (
    CORRECT,
    UNJUDGED,
    Exempt,
    Fault,
    Outcome,
    Rule,
    Subject,
    TiedStage,
)
from conformance.data.trace import GraphNode, TensorType

_OTHER_INPUTS = Exempt("layout that follows from inputs with another layout than declared")


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    real = [[value.type if value else None for value in run] for run in node.runs]
    if node.kind == "output" or (real and not any(map(any, real))):
        return None
    if not real:
        return None if node.subgraphs and node.kind == "attribute" else _judge_by_parent(subject)
    if exempt := compiler_made(subject):
        return exempt
    if node.declared is None:
        return Fault("missing", _text(real[0]), None)
    for run in real:
        if len(run) != len(node.declared) or not all(map(_agrees, node.declared, run)):
            return Fault("wrong", _text(run), _text(list(node.declared)))
    return _judge_layout(subject)


def _judge_by_parent(subject: Subject) -> Outcome:
    """A node that has not run still gives what its original did, if it makes the same call."""
    node, tied = subject.node, subject.tied
    if node.derived not in ("kept", "copied") or node.kind != "call" or len(node.parents) != 1:
        return UNJUDGED
    stage = next((each for each in tied.ancestors if node.parents[0].id in each.by_id), None)
    if stage is None or not any((parent := stage.by_id[node.parents[0].id]).declared or ()):
        return UNJUDGED
    expected = list(parent.declared or ())
    if node.declared is None:
        return Fault("missing", _text(expected), None)
    if node.subgraphs or _call(node, tied) != _call(parent, stage):
        return UNJUDGED
    is_same = len(expected) == len(node.declared) and all(map(_agrees, node.declared, expected))
    return CORRECT if is_same else Fault("wrong", _text(expected), _text(list(node.declared)))


def _call(node: GraphNode, tied: TiedStage) -> object:
    types = [each.declared for each in tied.inputs_by_id[node.id]]
    return node.op, re.sub(r"%\{\w+\}", "%", node.arguments), types


def _judge_layout(subject: Subject) -> Outcome:
    """A layout follows from those of the inputs, so only the first that differs is a fault."""
    node = subject.node
    differing = _differing_layouts(node)
    if not differing:
        return CORRECT
    inputs = (subject.tied.by_key[subject.graph.name, name] for name in node.inputs)
    # What an earlier graph hands on has the layout that its kernels would have chosen.
    handed_on = node.kind == "input" and (not node.holds or subject.graph.role == "backward")
    if handed_on or any(map(_differing_layouts, inputs)):
        return _OTHER_INPUTS
    declared, real = differing[0]
    return Fault("wrong", _layout_text(real), _layout_text(declared), ("layout",))


def _differing_layouts(node: GraphNode) -> list[tuple[TensorType, TensorType]]:
    """In the first run, on the inputs that the graph was made for."""
    pairs = zip(node.declared or (), node.runs[0] if node.runs else (), strict=False)
    return [(a, b.type) for a, b in pairs if a and b and not _same_layout(a, b.type)]


def _same_layout(declared: TensorType, real: TensorType) -> bool:
    if declared.strides is None or real.strides is None or 0 in real.shape:
        return True
    # No element is reached by the stride of a dimension of size one.
    strides = zip(real.shape, declared.strides, real.strides, strict=False)
    pairs = [(declared.offset, real.offset), *((a, b) for size, a, b in strides if size != 1)]
    return all(isinstance(a, str) or a == b for a, b in pairs)


def _layout_text(type_: TensorType) -> str:
    return f"{type_} with strides {list(type_.strides or ())} at offset {type_.offset}"


def _agrees(declared: TensorType | None, real: TensorType | None) -> bool:
    if real is None:
        return True  # such as a gradient that the kernel was not asked for
    return (
        declared is not None
        and (declared.dtype, declared.device) == (real.dtype, real.device)
        and len(declared.shape) == len(real.shape)
        and all(
            isinstance(a, str) or a == b for a, b in zip(declared.shape, real.shape, strict=True)
        )
    )


def _text(types: list[TensorType | None]) -> str:
    return ", ".join(f"{each} on {each.device}" if each else "no tensor" for each in types)


RULE = Rule(_judge)
