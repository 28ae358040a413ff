"""Copying what one FX node claims out of `node.meta`, unchanged, into plain data."""

import operator
from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import fx
from torch.export import ExportedProgram

from conformance.capture.inferred_values import infer_types
from conformance.capture.lineage.changes import unlisted_keys
from conformance.capture.nested_graphs import calls_graph, modules_with_graphs
from conformance.data.plain import plain_copy, stable_repr
from conformance.data.trace import GraphNode, SourceKey
from conformance.eager.traits import node_traits
from conformance.judge.field import Field, LiveNode, StageKind, val_in
from conformance.judge.fields import added_fields, all_fields, built_in_fields, required_at
from conformance.torch_internals.modes import always_aliases, gives_tensor
from conformance.torch_internals.names import internals
from conformance.torch_internals.op_names import function_name, target_text

Kind = Literal["input", "attribute", "call", "output"]

_KINDS: dict[str, Kind] = {
    "placeholder": "input",
    "get_attr": "attribute",
    "output": "output",
}
_LONGEST_TEXT = 200
_ATTRIBUTES = frozenset(GraphNode.__struct_fields__)


def read_node(
    node: fx.Node,
    owner: torch.nn.Module,
    source_key: SourceKey,
    specs: list[Any] | None = None,
    exported: ExportedProgram | None = None,
) -> GraphNode:
    """Copy a node's structure, and every field that it claims, into a `GraphNode`."""
    kind: Kind = _KINDS.get(node.op, "call")
    inputs = {source.name: source.meta for source in node.all_input_nodes}
    ill_typed = _find_ill_typed(node.meta)
    meta = {k: v for k, v in node.meta.items() if k not in ill_typed} if ill_typed else node.meta
    live = LiveNode(
        meta, source_key, calls_graph(node, owner), inputs, specs, kind, exported or owner
    )
    unlisted = unlisted_keys(node)
    claims = _read_fields(built_in_fields().values(), live)
    attributes = {name: claims.pop(name) for name in _ATTRIBUTES.intersection(claims)}
    users = {key: meta.get(key) for key in unlisted} | _read_fields(added_fields().values(), live)
    claims = {key: plain_copy(value) for key, value in users.items()} | claims
    return GraphNode(
        name=node.name,
        kind=kind,
        op=_name_op(node, owner),
        target=target_text(node.target),
        inputs=tuple(source.name for source in node.all_input_nodes),
        arguments=_format_arguments(node),
        unpacks=_unpacks(node),
        views=_makes_view(node.target),
        aliases=tuple(inputs)[:1] if always_aliases(node.target) else None,  # until a run shows
        calls_graph=live.calls_graph,
        traits=tuple(node_traits(node)),
        ill_typed=ill_typed,
        unlisted_keys=unlisted,
        regenerated=bool(node.meta.get("is_functional_regenerated")),
        lacks=tuple(name for name in required_at(StageKind.SAVED_PROGRAM) if _lacks(node, name)),
        meta={name: value for name, value in claims.items() if value is not None},
        **attributes,
    )


def read_surroundings(node: fx.Node, owner: torch.nn.Module, derived: str) -> dict[str, Any]:
    """Return the items of `GraphNode.meta` that are no claims, but serve to judge those."""
    found: dict[str, Any] = {"gives_tensor": gives_tensor(node.target)}
    if node.op == "call_module":
        callees = modules_with_graphs(operator.attrgetter(node.target)(owner))
        found["callees"] = [id(callee.graph) for callee in callees]
    if node.op == "output":
        found["graph"] = id(node.graph)
    # A tracer has just computed the `val` of any other node.
    if derived in ("kept", "copied", "replaced") or found.get("callees"):
        found["inferred_val"] = infer_types(node, owner)
    return {name: value for name, value in found.items() if value}


def _read_fields(fields: Iterable[Field], node: LiveNode) -> dict[str, Any]:
    return {name: value for field in fields for name, value in field.read_from(node).items()}


def _find_ill_typed(meta: dict[str, Any]) -> dict[str, str]:
    return {
        key: stable_repr(meta[key])[:_LONGEST_TEXT]
        for field in all_fields().values()
        for key, has_type in field.types.items()
        if meta.get(key) is not None and not has_type(meta[key])
    }


def _lacks(node: fx.Node, field: str) -> bool:
    values = map(node.meta.get, all_fields()[field].keys)
    return all(value is None or (isinstance(value, str | dict) and not value) for value in values)


def source_key_of(modules: Iterable[torch.nn.Module]) -> SourceKey:
    """Return the key that these graphs use: Dynamo's `source_fn_stack` or export's `torch_fn`."""
    metas = [node.meta for module in modules for node in module.graph.nodes]
    keys: tuple[SourceKey, ...] = ("source_fn_stack", "torch_fn")
    return max(keys, key=lambda key: sum(bool(meta.get(key)) for meta in metas))


def _name_op(node: fx.Node, owner: torch.nn.Module) -> str:
    if node.op == "call_method":
        return f"Tensor.{node.target}"
    if node.op == "call_module":
        return f"module.{type(operator.attrgetter(node.target)(owner)).__name__}"
    return function_name(node.target) if node.op == "call_function" else _KINDS[node.op]


def _unpacks(node: fx.Node) -> bool:
    if node.target is not operator.getitem or not isinstance(node.args[0], fx.Node):
        return False
    return isinstance(val_in(node.args[0].meta), list | tuple)


def _makes_view(target: Any) -> bool:
    if not isinstance(target, internals.OpOverload):
        return False
    name = target.overloadpacket.__name__
    return target.is_view or name in ("copy", "copy_") or name.endswith("_scatter")


def _format_arguments(node: fx.Node) -> str:
    named = (f"{name}={_format_argument(value)}" for name, value in node.kwargs.items())
    return ", ".join([*map(_format_argument, node.args), *named])


def _format_argument(value: Any) -> str:
    if isinstance(value, fx.Node):
        return f"%{{{value.name}}}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_argument, value)) + "]"
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{key}: {_format_argument(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, slice):
        ends = (value.start, value.stop, *([] if value.step is None else [value.step]))
        return ":".join("" if end is None else _format_argument(end) for end in ends)
    if isinstance(value, torch.device):
        return "device"
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return str(value).removeprefix("torch.")
    if isinstance(value, int | float | complex | str | None) or value is Ellipsis:
        return stable_repr(value)
    return function_name(value) if callable(value) else type(value).__name__
