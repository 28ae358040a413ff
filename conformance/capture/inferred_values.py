"""What a node's `val` has to be, worked out without running its graph.

An op is called on new fake tensors, in a fake mode of our own with no cache and no `ShapeEnv`. So
it adds no guard, and leaves nothing behind that a compiler could see.
"""

import operator
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch
from torch import fx

from conformance.data.plain import leaves
from conformance.data.trace import TensorType
from conformance.judge.field import val_in
from conformance.torch_internals.modes import is_autocast_op, without_modes
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import declared_type

Types = tuple[TensorType | None, ...]

_LOW_PRECISION = ("float16", "bfloat16")
_CONSTANTS = (int, float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


class _NoExample(Exception):
    """An argument has no `val`, or one from which we can make no example."""


def infer_types(node: fx.Node, owner: torch.nn.Module) -> Types | None:
    """Return the types of the node's results. None if they are no tensors, or cannot be told."""
    types: Types | None
    if node.op == "call_function" and isinstance(node.target, internals.OpOverload):
        types = _infer_for_op(node)
    else:
        types = tuple(map(declared_type, leaves(_look_up_value(node, owner))))
    return types if any(types or ()) else None


def _look_up_value(node: fx.Node, owner: torch.nn.Module) -> Any:
    """Return the tensor or the `val` that a node only hands on, if it computes nothing."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(owner)
    if node.op == "call_module":
        graph = getattr(operator.attrgetter(node.target)(owner), "graph", None)
        if isinstance(graph, fx.Graph) and type(internals.codegen(graph)) is fx.graph.CodeGen:
            returned = [*leaves([out.args for out in graph.find_nodes(op="output")])]
            values = [val_in(getattr(result, "meta", {})) for result in returned]
            return values if all(value is not None for value in values) else None
    if node.target is operator.getitem:
        results, index = val_in(getattr(node.args[0], "meta", {})), node.args[1]
        if isinstance(results, list | tuple) and type(index) is int and index < len(results):
            return results[index]
    return None


def _infer_for_op(node: fx.Node) -> Types | None:
    if node.target.namespace not in ("aten", "prims"):  # another's fake kernel is the user's code
        return None
    try:
        call = _describe(node.args), tuple((k, _describe(v)) for k, v in node.kwargs.items())
    except _NoExample:
        return None
    # We cannot see whether it runs under autocast, which gives it other dtypes than its inputs'.
    if is_autocast_op(node.target) and any(_find_low_precision(node)):
        return None
    return _call_on_fakes(node.target, *call, torch.get_default_dtype())


def _find_low_precision(node: fx.Node) -> Iterator[bool]:
    values = [val_in(member.meta) for member in (node, *node.all_input_nodes)]
    types = filter(None, map(declared_type, leaves(values)))
    return (type_.dtype in _LOW_PRECISION for type_ in types)


def _describe(argument: Any) -> tuple[str, Any]:
    """Turn an argument into a key for the cache, in which 1, 1.0 and True differ."""
    if isinstance(argument, fx.Node) and (argument := val_in(argument.meta)) is None:
        raise _NoExample
    if isinstance(argument, list | tuple):
        return "list", tuple(map(_describe, argument))
    if isinstance(argument, torch.SymInt):
        return "int", _get_example(argument)
    if type(argument) is internals.FakeTensor and argument.layout == torch.strided:
        sizes, strides = (tuple(map(_get_example, n)) for n in (argument.shape, argument.stride()))
        return "tensor", (sizes, strides, argument.dtype, argument.device)
    if argument is None or isinstance(argument, _CONSTANTS):
        return type(argument).__name__, argument
    raise _NoExample


def _get_example(size: int | torch.SymInt) -> int:
    example = size if isinstance(size, int) else size.node.hint  # `int(size)` would add a guard
    if not isinstance(example, int):
        raise _NoExample
    return example


def _build(kind: str, value: Any) -> Any:
    if kind == "list":
        return [_build(*item) for item in value]
    if kind == "tensor":
        sizes, strides, dtype, device = value
        return torch.empty_strided(sizes, strides, dtype=dtype, device=device)
    return value


@lru_cache(maxsize=4096)  # the layers of a model make the same calls, at one stage after another
def _call_on_fakes(op: Any, args: Any, kwargs: Any, _default_dtype: torch.dtype) -> Types | None:
    with without_modes(), internals.no_autocast(), torch.no_grad():
        mode = internals.FakeTensorMode(allow_fallback_kernels=False)
        mode.cache_enabled = False  # all fake modes share one cache
        try:
            with mode:
                result = op(*_build(*args), **{name: _build(*value) for name, value in kwargs})
        except Exception:  # as an op does whose sizes depend on data
            return None
        return tuple(map(declared_type, leaves(result)))
