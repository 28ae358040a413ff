"""Copying what one FX node claims out of `node.meta`, unchanged, into plain data."""

import operator
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import torch
from torch import fx

from conformance.capture.descriptor_words import describe
from conformance.capture.fingerprint import declared_type, leaves
from conformance.capture.frames import user_frames
from conformance.capture.parts import calls_graph
from conformance.capture.traits import node_traits
from conformance.data.plain import Annotation, stable_repr, to_annotation, without_addresses
from conformance.data.trace import GraphNode, ModuleCall, Source, TensorType

# The keys that torch itself writes into meta["custom"]. docs/reference/rules.md lists them.
TORCH_KEYS = frozenset(
    {
        "_torchdynamo_disable",
        "_torchdynamo_disable_method",
        "_torchdynamo_disable_recursive",
        "call_id",
        "stream",
    }
)

SourceKey = Literal["source_fn_stack", "torch_fn"]

_KINDS: dict[str, Literal["input", "attribute", "output"]] = {
    "placeholder": "input",
    "get_attr": "attribute",
    "output": "output",
}
_TAGS: dict[str, Literal["forward", "backward"]] = {
    "is_forward": "forward",
    "must_be_in_forward": "forward",
    "is_backward": "backward",
    "must_be_in_backward": "backward",
}
_ALWAYS_EXPORTED = {"stack_trace": "stack_trace", "module_stack": "nn_module_stack"}
_PUBLIC_MODULES = {
    "_operator": "operator",
    "torch._C._nn": "torch.nn.functional",
    "torch._C._linalg": "torch.linalg",
    "torch._C._special": "torch.special",
    "torch._C._fft": "torch.fft",
}
_GETATTR = re.compile(r"getattr\(([^(),]*), '([^']*)'\)")
# The model is a variable of the frame or, under a decorator, the first of its `*args`.
_FRAME_VARIABLE = re.compile(r"^L\['args'\]\[0\]|^[LG]\['[^']*'\]")
_EXPRESSION = re.compile(r"(^|\()[LG]\['")
_CALL_INDEX = re.compile(r"@(\d+)$")
_SUBSCRIPT = re.compile(r"\['([^']*)'\]|\[([^\]']*)\]")


def read_node(node: fx.Node, owner: torch.nn.Module, source_key: SourceKey) -> GraphNode:
    meta, nesting = node.meta, calls_graph(node, owner)
    annotation, torch_annotation = split_annotation(meta.get("custom"))
    return GraphNode(
        name=node.name,
        kind=_KINDS.get(node.op, "call"),
        op=_op_name(node, owner),
        target=_target_text(node.target),
        inputs=tuple(each.name for each in node.all_input_nodes),
        arguments=_arguments(node),
        unpacks=_unpacks(node),
        annotation=annotation,
        torch_annotation=torch_annotation,
        frames=user_frames(meta.get("stack_trace") or ""),
        modules=module_calls(meta.get("nn_module_stack")),
        names_root=_begins_with_root(meta.get("nn_module_stack")),
        root_type=_root_type(meta.get("nn_module_stack")),
        fwd_modules=module_calls(meta.get("fwd_nn_module_stack")),
        source_fn=_source_fn(meta.get(source_key)),
        fwd_source_fn=_source_fn(meta.get("fwd_source_fn_stack")),
        original_aten=_target_text(meta["original_aten"]) if meta.get("original_aten") else None,
        seq_nr=meta.get("seq_nr"),
        tag=_TAGS.get(meta.get("partitioner_tag", "")),
        accumulates=bool(meta.get("is_gradient_acc")),
        regenerated=bool(meta.get("is_functional_regenerated")),
        sources=tuple(map(_source, meta.get("from_node") or ())),
        declared=_declared(meta),
        static=meta.get("tensor_dict", {}).get("_dynamo_static_input_type"),
        traits=node_traits(node),
        descriptors=tuple(map(describe, leaves(meta["desc"]))) if "desc" in meta else (),
        recompute=getattr(meta.get("recompute"), "name", None),
        marked_backward=bool(meta.get("autograd_backward")),
        views=_views(node.target),
        calls_graph=nesting,
        debug_handles=() if nesting else _debug_handles(meta.get("debug_handle")),
        lacks=tuple(rule for rule, key in _ALWAYS_EXPORTED.items() if not meta.get(key)),
    )


def source_key_of(modules: Iterable[torch.nn.Module]) -> SourceKey:
    """Dynamo writes one field, and non-strict export the other."""
    metas = [node.meta for each in modules for node in each.graph.nodes]
    keys: tuple[SourceKey, ...] = ("source_fn_stack", "torch_fn")
    return max(keys, key=lambda key: sum(bool(meta.get(key)) for meta in metas))


def split_annotation(custom: Any) -> tuple[Annotation, Annotation]:
    """The user's keys, and torch's."""
    if not custom:
        return {}, {}
    whole = to_annotation(custom if isinstance(custom, dict) else {"<not a dict>": custom})
    return (
        {key: value for key, value in whole.items() if key not in TORCH_KEYS},
        {key: value for key, value in whole.items() if key in TORCH_KEYS},
    )


def _debug_handles(claim: Any) -> tuple[int, ...]:
    return tuple(each for each in leaves(claim) if isinstance(each, int))


def _op_name(node: fx.Node, owner: torch.nn.Module) -> str:
    if node.op == "call_method":
        return f"Tensor.{node.target}"
    if node.op == "call_module":
        return f"module.{type(owner.get_submodule(node.target)).__name__}"
    return function_name(node.target) if node.op == "call_function" else _KINDS[node.op]


def function_name(target: Any) -> str:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return _op_text(target)
    name = getattr(target, "__name__", type(target).__name__)
    module = getattr(target, "__module__", None) or "torch"
    module = _PUBLIC_MODULES.get(module, module)
    if module in ("operator", "builtins", "math", *_PUBLIC_MODULES.values()):
        return f"{module}.{name}"
    return f"torch.{name}" if module.startswith("torch") else name


_op_text = cache(str)


def _target_text(target: Any) -> str:
    is_op = isinstance(target, torch._ops.OpOverload)
    return _op_text(target) if is_op else without_addresses(str(target))


def _unpacks(node: fx.Node) -> bool:
    if node.target is not operator.getitem or not isinstance(node.args[0], fx.Node):
        return False
    meta = node.args[0].meta
    return isinstance(meta.get("val", meta.get("example_value")), list | tuple)


def _views(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload):
        return False
    name = target.overloadpacket.__name__
    return target.is_view or name in ("copy", "copy_") or name.endswith("_scatter")


def _arguments(node: fx.Node) -> str:
    named = (f"{name}={_argument(value)}" for name, value in node.kwargs.items())
    return ", ".join([*map(_argument, node.args), *named])


def _argument(value: Any) -> str:
    if isinstance(value, fx.Node):
        return f"%{{{value.name}}}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_argument, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_argument(item)}" for key, item in value.items()) + "}"
    if isinstance(value, slice):
        ends = (value.start, value.stop, *([] if value.step is None else [value.step]))
        return ":".join("" if end is None else _argument(end) for end in ends)
    if isinstance(value, torch.device):
        return "device"
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return str(value).removeprefix("torch.")
    if isinstance(value, int | float | complex | str | None) or value is Ellipsis:
        return stable_repr(value)
    return function_name(value) if callable(value) else type(value).__name__


def module_calls(stack: Any) -> tuple[ModuleCall, ...]:
    calls = (_module_call(key, *entry) for key, entry in (stack or {}).items())
    return tuple(call for call in calls if call.path)  # the root is on every stack, or on none


def _begins_with_root(stack: Any) -> bool:
    return [path for path, _ in (stack or {}).values()][:1] == [""]


def _root_type(stack: Any) -> str | None:
    return _last_name(next(iter(stack.values()))[1]) if _begins_with_root(stack) else None


@cache
def _module_call(key: str, path: str, kind: type | str) -> ModuleCall:
    index = _CALL_INDEX.search(str(key))
    return ModuleCall(dotted_path(path), _last_name(kind), int(index[1]) if index else 0)


def dotted_path(path: str) -> str:
    """`blocks.0` for the Python expressions by which Dynamo reaches that module."""
    if not _EXPRESSION.search(path):
        return path
    while (plain := _GETATTR.sub(r"\1.\2", path)) != path:
        path = plain
    path = _SUBSCRIPT.sub(r".\1\2", _FRAME_VARIABLE.sub("", path))
    return ".".join(part for part in path.split(".") if part not in ("", "_modules", "__dict__"))


def _last_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket.__name__)
    if not isinstance(target, str):
        return str(getattr(target, "__name__", type(target).__name__))
    parts = target.split(".")
    return parts[-2] if parts[0] == "OpOverload" and len(parts) > 2 else parts[-1]


def _source_fn(claim: Any) -> str | None:
    """The function's name, from a `source_fn_stack` list or a `torch_fn` pair."""
    if not claim:
        return None
    return _last_name(claim[1] if isinstance(claim[0], str) else claim[-1][1])


def _source(source: Any) -> Source:
    return Source(
        name=source.name,
        target=without_addresses(source.target),
        pass_name=source.pass_name,
        action="+".join(action.name.lower() for action in source.action),
        sources=tuple(map(_source, source.from_node)),
    )


def _declared(meta: dict[str, Any]) -> tuple[TensorType | None, ...] | None:
    key = next((key for key in ("val", "example_value") if key in meta), None)
    return None if key is None else tuple(map(declared_type, leaves(meta[key])))
