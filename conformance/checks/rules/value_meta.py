"""`val` or `example_value` is there, with the dtype, shape and device of the real value."""

from conformance.checks.exemptions import compiler_made
from conformance.checks.rule import CORRECT, UNJUDGED, Fault, Outcome, Rule, Subject
from conformance.data.trace import TensorType


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    real = [[value.type if value else None for value in run] for run in node.runs]
    if node.kind not in ("call", "input") or (real and not any(map(any, real))):
        return None
    if not real:
        return UNJUDGED
    if exempt := compiler_made(subject):
        return exempt
    if node.declared is None:
        return Fault("missing", _text(real[0]), None)
    for run in real:
        if len(run) != len(node.declared) or not all(map(_agrees, node.declared, run)):
            return Fault("wrong", _text(run), _text(list(node.declared)))
    return CORRECT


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
