"""`val` or `example_value` has the dtype, shape, device, strides and storage offset of the real
value, wherever those are constants. Where nothing is run, it has the dtype, shape and device that
the node's op gives on its inputs' `val`.
"""

import re

from conformance.data.plain import leaves
from conformance.data.trace import GraphNode, TensorType
from conformance.judge.exemptions import (
    ABSENT,
    ADDED_BY_COMPILER,
    Exemption,
    is_nested_call,
)
from conformance.judge.field import EVERY_KIND, Field, LiveNode, Script, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, UNJUDGED, Fault, Outcome, Subject
from conformance.judge.tensor_types import (
    OTHER_INPUTS,
    ByType,
    blame_meta_function,
    find_differing_layouts,
    is_same_shape,
)
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_KEYS = ("val", "example_value")

Types = tuple[TensorType | None, ...]


def _read(node: LiveNode) -> dict[str, Types | None]:
    from conformance.torch_internals.tensors import declared_type

    key = next((key for key in _KEYS if key in node.meta), None)
    return {"val": tuple(map(declared_type, leaves(node.meta[key]))) if key else None}


def _show(node: GraphNode) -> str:
    def text(type_: TensorType) -> str:
        strides = f" with strides {list(type_.strides)}" if type_.strides else ""
        return f"{type_}{strides} at offset {type_.offset}"

    return ", ".join(text(type_) if type_ else "no tensor" for type_ in node.val or ())


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    real = [[value.type if value else None for value in run] for run in node.runs]
    if node.kind == "output" or (real and not any(map(any, real))):
        return None
    if not real:
        return None if node.subgraphs and node.kind == "attribute" else _judge_without_run(subject)
    faults = (_compare_types(node, run) for run in real)
    return next(filter(None, faults), None) or _judge_layout(node)


def _compare_types(node: GraphNode, true: list[TensorType | None]) -> Fault | None:
    if node.val is None:
        return Fault("missing", _describe(true), None, right={"val": [{}]})
    if len(true) == len(node.val) and all(map(is_same_shape, node.val, true)):
        return None
    right = [
        {"dtype": type_.dtype, "shape": list(type_.shape), "device": type_.device}
        for type_ in true
        if type_
    ]
    return Fault(
        "wrong",
        _describe(true),
        _describe(list(node.val)),
        (),
        {"val": right},
        blame_meta_function(node),
    )


def _judge_without_run(subject: Subject) -> Outcome:
    """Judge a node by its original's `val` if it makes the same call, else by what that gives."""
    node = subject.node
    true = _find_originals_val(node, subject.tied) or _get_inferred_val(node, subject.tied)
    if node.val is not None:
        return (_compare_types(node, list(true)) or CORRECT) if true else UNJUDGED
    parents = subject.tied.parents(subject.graph, node) if node.parents else []
    if not (node.calls_graph or any(any(parent.val or ()) for parent in parents)):
        return UNJUDGED
    # Its inputs may have no `val` either, so that nothing can be inferred.
    if true or "gives_tensor" in node.meta or node.op.startswith("module."):
        expected = _describe(list(true)) if true else "a fake tensor"
        return Fault("missing", expected, None, right={"val": [{}]})
    return UNJUDGED


def _get_inferred_val(node: GraphNode, tied: TiedStage) -> Types | None:
    """Return what the node's op gives on its inputs' `val`, unless one of those is wrong itself."""
    for source in _index_inputs(tied)[node.id]:
        true = _find_originals_val(source, tied) or source.meta.get("inferred_val")
        if true and source.val and _compare_types(source, list(true)):
            return None
    inferred: Types | None = node.meta.get("inferred_val")
    return inferred


def _find_originals_val(node: GraphNode, tied: TiedStage) -> Types | None:
    """Return the `val` of the node that this one is, or is a copy of, if that still holds."""
    if node.derived not in ("kept", "copied") or node.kind != "call" or len(node.parents) != 1:
        return None
    stage = next(
        (ancestor for ancestor in tied.ancestors if node.parents[0].id in ancestor.by_id), None
    )
    if stage is None or not any((parent := stage.by_id[node.parents[0].id]).val or ()):
        return None
    is_same = not node.subgraphs and _identify_call(node, tied) == _identify_call(parent, stage)
    return parent.val if is_same or node.val is None else None


def _identify_call(node: GraphNode, tied: TiedStage) -> object:
    types = [source.val for source in _index_inputs(tied)[node.id]]
    return node.op, re.sub(r"%\{\w+\}", "%", node.arguments), types


@once_per_stage
def _index_inputs(tied: TiedStage) -> dict[int, list[GraphNode]]:
    return {
        node.id: [tied.by_key[graph.name, name] for name in node.inputs]
        for graph, node in tied.stage.nodes()
    }


def _judge_layout(node: GraphNode) -> Outcome:
    for declared, real in find_differing_layouts(node):
        sized = zip(real.shape, real.strides or (), strict=True)
        strides = [0 if size == 1 else stride for size, stride in sized]
        right = {"val": [{"shape": list(real.shape), "strides": strides, "offset": real.offset}]}
        expected, actual = _describe_layout(real), _describe_layout(declared)
        return Fault("wrong", expected, actual, ("layout",), right, blame_meta_function(node))
    return CORRECT


def _describe_layout(type_: TensorType) -> str:
    return f"{type_} with strides {list(type_.strides or ())} at offset {type_.offset}"


def _describe(types: list[TensorType | None]) -> str:
    return ", ".join(f"{type_} on {type_.device}" if type_ else "no tensor" for type_ in types)


def _owes_no_val(subject: Subject) -> bool:
    """Whether it calls a nested graph, and has lost no `val`: `split_module` gives it none."""
    if not is_nested_call(subject):
        return False
    node = subject.node
    maker, editor = node.authors.get("node"), node.authors.get("value_meta")
    culprit = maker.culprit if maker else None
    is_by_hand = culprit is not None and culprit.is_users and not culprit.through
    parents = subject.tied.parents(subject.graph, node) if node.parents else []
    had_one = any(parent.val for parent in parents) and (is_by_hand or node.derived == "kept")
    return node.val is not None or not (had_one or editor not in (None, maker))


_NESTED_CALL = Exemption(Leniency.NESTED_CALL, ABSENT, _owes_no_val)
_CONTAINER = Exemption(
    Leniency.CONTAINER_VAL,
    ("wrong",),
    lambda subject: is_nested_call(subject) and not any(subject.node.val or ()),
)
# Each entry of `expected` has the facts that one of the tensors must have.
_SCRIPT = Script(
    read="""
value, actual = node.meta.get("val", node.meta.get("example_value")), []
for t in filter(torch.is_tensor, torch.utils._pytree.tree_leaves(value)):
    strides = [0 if size == 1 else stride for size, stride in zip(t.shape, t.stride())]
    actual.append(dict(dtype=str(t.dtype).removeprefix("torch."), device=t.device.type))
    actual[-1].update(shape=[*t.shape], strides=strides, offset=t.storage_offset())
""",
    holds="all(any(facts.items() <= found.items() for found in actual) for facts in expected)",
    write="""
node.meta["val"] = []
for facts in expected:
    dtype, shape = getattr(torch, facts.get("dtype", "float32")), facts.get("shape", ())
    with torch._subclasses.FakeTensorMode():
        memory = torch.empty(1 << 40, dtype=dtype, device=facts.get("device", "cpu"))
        strides = facts.get("strides", [0] * len(shape))
        node.meta["val"].append(memory.as_strided(shape, strides, facts.get("offset", 0)))
""",
)

FIELD = Field(
    keys=_KEYS,
    authority="torch promises it for export, in `_check_val` (_export/verifier.py), "
    "and intends it elsewhere",
    # The symbolic tracer computes no values, and compiled autograd deletes them on purpose.
    due=EVERY_KIND - {StageKind.SYMBOLIC, StageKind.KERNELS, StageKind.COMPILED_AUTOGRAD},
    read=_read,
    show=_show,
    judge=_judge,
    exemptions=(OTHER_INPUTS, _CONTAINER, _NESTED_CALL, *ADDED_BY_COMPILER),
    scripts={"val": _SCRIPT},
    comparable=ByType,
)
