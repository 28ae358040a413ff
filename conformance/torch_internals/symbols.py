"""The symbolic sizes in a `val`, and the numbers that they stand for in one run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from conformance.data.plain import leaves
from conformance.data.trace import WrongSize

_UNBACKED = re.compile(r"u\d+|zuf\d+")


@dataclass(frozen=True)
class Symbolic:
    """One size, stride, offset or integer of a `val` that is no constant."""

    leaf: int
    what: str  # "size", "stride", "offset" or "value"
    dim: int | None
    expression: Any  # sympy's, as it was when the graph was frozen
    live: Any  # the SymInt, which follows later guards

    @property
    def is_layout(self) -> bool:
        return self.what in ("stride", "offset")

    def real_in(self, result: Sequence[Any]) -> int | None:
        """Return the real number from a result's leaves. None if no element depends on it."""
        real: Any = result[self.leaf] if self.leaf < len(result) else None
        if self.what == "value":
            return real if type(real) is int else None
        if not _has_shape(real) or (self.dim or 0) >= max(real.ndim, self.dim is None):
            return None
        if self.what == "size":
            return int(real.shape[self.dim])
        if real.layout != torch.strided or not real.numel():
            return None
        if self.dim is None:
            return int(real.storage_offset())
        return int(real.stride(self.dim)) if real.shape[self.dim] > 1 else None


def _has_shape(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and not leaf.is_nested


def symbolic_parts(val: Any) -> list[Symbolic]:
    """List the parts of a `val` that are symbolic, sizes first."""
    return [
        Symbolic(index, what, dim, number.node.expr, number)
        for index, leaf in enumerate(leaves(val))
        for what, dim, number in numbers_in(leaf)
        if isinstance(number, torch.SymInt) and number.node.is_symbolic()
        if number.node.expr.free_symbols
    ]


def numbers_in(leaf: Any) -> Iterator[tuple[str, int | None, Any]]:
    """Yield a tensor's sizes, strides and offset, or else the leaf itself."""
    if not _has_shape(leaf):
        yield "value", None, leaf
        return
    yield from (("size", dim, size) for dim, size in enumerate(leaf.shape))
    if leaf.layout == torch.strided:
        yield from (("stride", dim, stride) for dim, stride in enumerate(leaf.stride()))
        yield "offset", None, leaf.storage_offset()


class Bindings:
    """The number that each symbol stands for, in one run of one graph."""

    def __init__(self, inputs: Sequence[tuple[Sequence[Symbolic], Any]]) -> None:
        """Bind the symbols of the graph's inputs, each given with its real value."""
        self._numbers: dict[Any, Any] = {}
        pairs = [(part, part.real_in([*leaves(real)])) for parts, real in inputs for part in parts]
        self._of_inputs = {symbol for size, _ in pairs for symbol in size.expression.free_symbols}
        # Plain symbols first, so that `rows + 1` is checked against `rows` and does not define it.
        for size, real in sorted(pairs, key=lambda p: (p[0].is_layout, bool(p[0].expression.args))):
            self._solve(size.expression, real)

    def wrong_sizes(self, parts: Sequence[Symbolic], result: Any) -> Iterator[WrongSize]:
        """Yield the parts that do not give the real number. Bind the symbols that arise here."""
        flat = [*leaves(result)]
        for part in parts:
            if (real := part.real_in(flat)) is None:
                continue
            unknown = part.expression.free_symbols - self._of_inputs
            is_foreign = not all(_UNBACKED.fullmatch(symbol.name) for symbol in unknown)
            if not is_foreign:
                self._solve(part.expression, real)
            value = self._value(part.expression)
            if is_foreign or value not in (None, real):
                what = part.what if part.dim is None else f"{part.what} {part.dim}"
                yield WrongSize(what, str(part.expression), value, real, part.is_layout)

    def _value(self, expression: Any) -> int | None:
        try:
            value = expression.subs(self._numbers)
        except ZeroDivisionError:
            return None
        return None if value.free_symbols else int(value)

    def _solve(self, expression: Any, real: int | None) -> None:
        """Bind the expression's one unbound symbol, if it is linear in that."""
        unbound = expression.free_symbols - self._numbers.keys()
        if real is None or len(unbound) != 1:
            return
        (symbol,) = unbound
        line = expression.subs(self._numbers).as_poly(symbol)
        if line is not None and line.degree() == 1:
            slope, offset = line.all_coeffs()
            self._numbers[symbol] = (real - offset) // slope
