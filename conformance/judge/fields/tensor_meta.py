"""`tensor_meta` has the dtype, shape and strides of the node's `val`, or of the real value if there
is no `val`. A node that had `tensor_meta` keeps it.
"""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from conformance.data.plain import leaves
from conformance.data.trace import GraphNode, TensorType
from conformance.judge.field import Field, LiveNode, Script, StageKind
from conformance.judge.rule import CORRECT, UNJUDGED, Fault, Outcome, Subject
from conformance.judge.tensor_types import is_same_type


def _read(node: LiveNode) -> dict[str, object]:
    claim = node.meta.get("tensor_meta")
    is_absent = all(leaf is None for leaf in leaves(claim))  # ExecuTorch has a None for each result
    return {"tensor_meta": None if is_absent else _read_types(claim)}


def _read_types(claim: Any) -> list[TensorType | None]:
    """Read a `TensorMetadata`, or a sequence with one for each result."""
    from conformance.torch_internals.tensors import described_type

    if isinstance(claim, list | tuple) and not hasattr(claim, "dtype"):
        return [*leaves([_read_types(item) for item in claim])]
    return [described_type(claim)]


def _describe(types: list[TensorType | None]) -> str:
    described = (
        f"{type_} with strides {list(type_.strides or ())}" if type_ else "no tensor"
        for type_ in types
    )
    return ", ".join(described)


def _show(node: GraphNode) -> str:
    return _describe(node.meta.get("tensor_meta", []))


def _judge(subject: Subject) -> Outcome | None:
    node, claimed = subject.node, subject.node.meta.get("tensor_meta")
    real = [value.type if value else None for value in node.runs[0]] if node.runs else []
    true = list(node.val or real)
    if node.kind == "output" or not any(true):
        return UNJUDGED if claimed and node.kind != "output" else None
    first = next(filter(None, true))
    right = {"tensor_meta": [first.dtype, [*map(str, first.shape)]]}
    if claimed is None:
        return Fault("missing", _describe(true), None, right=right) if _had_it(subject) else None
    if _agree(claimed, true) or (real and _agree(claimed, real) and not _is_symbolic(true)):
        return CORRECT  # if only the real value agrees, it is the `val` that is wrong
    is_layout = _agree([replace(type_, strides=None) if type_ else None for type_ in claimed], true)
    if is_layout and not real:
        return UNJUDGED  # only a run can tell whose strides are right
    if not real and _agree(claimed, list(node.meta.get("inferred_val", ()))):
        return CORRECT  # the op gives this on its inputs, so again it is the `val` that is wrong
    right["tensor_meta"] += [[*map(str, first.strides or ())]]
    return Fault(
        "wrong", _describe(true), _describe(claimed), ("layout",) if is_layout else (), right
    )


def _had_it(subject: Subject) -> bool:
    parents = subject.tied.parents(subject.graph, subject.node)
    return subject.node.derived == "kept" and any(
        "tensor_meta" in parent.meta for parent in parents
    )


def _is_symbolic(types: list[TensorType | None]) -> bool:
    return any(isinstance(size, str) for type_ in types if type_ for size in type_.shape)


def _agree(claimed: list[TensorType | None], true: list[TensorType | None]) -> bool:
    if len(claimed) != len(true):
        return False
    # `tensor_meta` has neither a device nor an offset.
    pairs = [
        (a and b and replace(a, device=b.device, offset=b.offset), b)
        for a, b in zip(claimed, true, strict=True)
    ]
    return all(is_same_type(a, b) and (not (a and b) or a.shape == b.shape) for a, b in pairs)


@dataclass(frozen=True, eq=False, slots=True)
class _ByType:
    """A `tensor_meta`, which equals only itself, or a `val`, which equals any of its type.

    Whoever gives a node another shape or layout owes it a new `tensor_meta`. Who only computes its
    `val` anew is not to blame for a `tensor_meta` that was wrong before.
    """

    value: object

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _ByType):
            return False
        if self.value is other.value:
            return True
        return bool(self._read_types()) and self._read_types() == other._read_types()

    def _read_types(self) -> list[object]:
        from conformance.torch_internals.tensors import declared_type

        types = map(declared_type, leaves(self.value))
        return [(type_.dtype, type_.shape, type_.strides) for type_ in types if type_]


# `expected` has the dtype and the shape of the first tensor, and perhaps its strides.
_SCRIPT = Script(
    read="""
claim = node.meta.get("$key")
claim = claim[0] if type(claim) in (list, tuple) else claim
actual = hasattr(claim, "stride") and [
    str(claim.dtype).removeprefix("torch."), [*map(str, claim.shape)], [*map(str, claim.stride)]
]
""",
    holds="actual and actual[: len(expected)] == expected",
    write="""
node.meta["$key"] = SimpleNamespace(dtype=expected[0], shape=expected[1], stride=expected[-1])
""",
)

FIELD = Field(
    keys=("tensor_meta",),
    compared_with=("val",),
    authority="torch intends it: `set_meta` (fx/experimental/proxy_tensor.py) writes both together",
    since_format=3,
    due={StageKind.ANY},
    read=_read,
    show=_show,
    judge=_judge,
    scripts={"tensor_meta": _SCRIPT},
    comparable=_ByType,
)
