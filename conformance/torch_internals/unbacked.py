"""Reading the symbols that depend on data, in a `val` and in `unbacked_bindings`."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from conformance.data.plain import leaves
from conformance.torch_internals.symbols import numbers_in
from conformance.torch_internals.tensors import inner_tensors

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def unbacked_in(val: Any) -> set[str]:
    """Name the symbols in a `val` that depend on data."""
    numbers = list(_symbolic_numbers(val))
    return set(map(str, free_unbacked_symbols(numbers))) if numbers else set()


def _symbolic_numbers(val: Any) -> Iterator[Any]:
    for leaf in leaves(val):
        for part in inner_tensors(leaf) if isinstance(leaf, torch.Tensor) else [leaf]:
            numbers = (number for *_, number in numbers_in(part) if isinstance(number, _SYMBOLIC))
            yield from (number for number in numbers if number.node.is_symbolic())


def read_bindings(bindings: Any, val: Any) -> dict[str, list[str] | None]:
    """Name the symbols that each binding's path leads to. None if that is not the bound one."""
    if not isinstance(bindings, dict):
        return {repr(bindings): None} if bindings else {}
    return dict(_followed(symbol, path, val) for symbol, path in bindings.items())


def _followed(symbol: Any, path: Any, val: Any) -> tuple[str, list[str] | None]:
    try:
        found = reduce(lambda value, key: key.get(value), path, val)
    except (AttributeError, LookupError, TypeError):
        return str(symbol), None
    if not isinstance(found, _SYMBOLIC):
        return str(symbol), None
    shape_env = found.node.shape_env
    # A retrace makes new symbols, and then renames them to those that they stand for.
    renamed = shape_env.unbacked_renamings.get(symbol, symbol)
    theirs = found.node.expr.free_symbols
    is_its_own = (
        hasattr(renamed, "free_symbols") and shape_env.replace(renamed).free_symbols == theirs
    )
    return str(renamed), sorted(map(str, theirs)) if is_its_own else None
