"""When two fingerprints are of the same values, and an index that finds such pairs quickly."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from conformance.data.trace import Value

T = TypeVar("T")

# Relative distances. Decompositions round differently from the ops that they replace.
_TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float16": 4e-3, "bfloat16": 2e-2}
_DEFAULT_TOLERANCE = 1e-4
_EXACT = 1e-12


def _compute_margin(value: Value) -> float:
    dtype = value.type.dtype
    inexact = "float" in dtype or "complex" in dtype
    return value.norm * (_TOLERANCES.get(dtype, _DEFAULT_TOLERANCE) if inexact else _EXACT)


def same_values(a: Value, b: Value) -> bool:
    """Whether two tensors have the same dtype and close elements in order, whatever the shape."""
    if a.size != b.size or a.type.dtype != b.type.dtype:
        return False
    margin = _compute_margin(a)
    return (
        abs(a.norm - b.norm) <= margin
        and abs(a.projections[0] - b.projections[0]) <= margin
        and abs(a.projections[1] - b.projections[1]) <= margin
    )


class ValueIndex(Generic[T]):
    """Items by fingerprint. Sorted by one projection, so a look-up is a binary search."""

    def __init__(self, entries: Iterable[tuple[Value, T]]) -> None:
        self._items: dict[Value, list[T]] = defaultdict(list)
        for value, item in entries:
            self._items[value].append(item)
        self._sorted: dict[tuple[str, int], list[Value]] = defaultdict(list)
        for value in sorted(self._items, key=_get_position):
            self._sorted[value.type.dtype, value.size].append(value)

    def find(self, value: Value) -> list[tuple[Value, T]]:
        """Return the entries whose fingerprints are of the same values as this one."""
        row = self._sorted.get((value.type.dtype, value.size), [])
        low = bisect_left(row, _get_position(value) - _compute_margin(value), key=_get_position)
        high = bisect_right(row, _get_position(value) + _compute_margin(value), key=_get_position)
        close = (candidate for candidate in row[low:high] if same_values(value, candidate))
        return [(found, item) for found in close for item in self._items[found]]


def _get_position(value: Value) -> float:
    return value.projections[0]
