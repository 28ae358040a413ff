"""Intercepting torch calls and ATen ops, and reading what each one touches."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from conformance.data.plain import leaves
from conformance.torch_internals.names import internals
from conformance.torch_internals.op_names import function_name

Handler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]  # makes the call that it is given
_DispatchMode: Any = internals.TorchDispatchMode


@contextmanager
def without_modes() -> Iterator[None]:
    """Hide what we do in this context from any tracer that is at work."""
    with internals.no_torch_function(), internals.no_dispatch_modes():
        yield


def is_autocast_op(op: Any) -> bool:
    """Whether autocast changes the dtype in which this op runs, on the CPU or on a GPU."""
    keys = internals.DispatchKey.AutocastCPU, internals.DispatchKey.AutocastCUDA
    return any(map(op.has_kernel_for_dispatch_key, keys))


class TorchCalls(TorchFunctionMode):
    """Hands every torch call to a handler."""

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self.handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handler(func, args, kwargs or {})


class AtenOps(_DispatchMode):
    """Hands every op on plain tensors to a handler."""

    supports_higher_order_operators = True

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self.handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the skipping wrapper would annotate

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(internals.is_wrapper_subclass, leaves(args))):
            return NotImplemented  # the subclass comes back with its local ops and collectives
        return self.handler(func, args, kwargs or {})


def tracing_fakes() -> bool:
    """Whether a fake tensor mode is active."""
    return internals.dispatch_mode(internals.fake_mode_key) is not None


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    found = []
    for item in value if isinstance(value, (list, tuple)) else ():
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            found += tensors_in(item)
    return found


def call_name(function: Any) -> str:
    if getattr(function, "__name__", None) == "__get__":  # a property such as `x.T`
        return f"Tensor.{getattr(function.__self__, '__name__', 'property')}"
    return function_name(function)


@cache
def op_name(op: Any) -> str:
    return function_name(op)


@cache
def _may_write(op: Any) -> bool:
    if not isinstance(op, internals.OpOverload):
        return False
    schema = internals.schema(op)
    return bool(schema.is_mutable or schema.name.endswith("batch_norm"))


def may_alias(target: Any) -> bool:
    """Whether a node's target hands on the memory of its first argument: a view, or a write."""
    is_op = isinstance(target, internals.OpOverload)
    return target is operator.getitem or (is_op and (target.is_view or _may_write(target)))


def gives_tensor(target: Any) -> bool:
    """Whether a node's target is an op whose schema says that it returns a tensor."""
    returns = internals.schema(target).returns if isinstance(target, internals.OpOverload) else ()
    return any("Tensor" in str(result.type) for result in returns)


def always_aliases(target: Any) -> bool:
    """Whether an op's schema says that it returns the memory of its first argument, and no other.

    A composite op such as `reshape` says so too, but may copy.
    """
    if not isinstance(target, internals.OpOverload) or internals.decomposition_test(target)():
        return False
    schema = internals.schema(target)
    aliased = [formal.alias_info is not None for formal in (*schema.returns, *schema.arguments)]
    return target.namespace == "aten" and aliased[:2] == [True, True] and sum(aliased) == 2


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Return the arguments that an op writes."""
    if not _may_write(op):
        return []
    schema = internals.schema(op)
    given = dict(zip((formal.name for formal in schema.arguments), args, strict=False)) | kwargs
    names = [formal.name for formal in schema.arguments if formal.is_write]
    if given.get("training"):  # batch norm writes these, though its schema does not say so
        names += ["running_mean", "running_var"]
    return tensors_in([given.get(name) for name in names])
