"""Comparing what an execution gave with what eager gave."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from msgspec.structs import replace

from conformance.data.case import Tolerance
from conformance.data.trace import UNMEASURED, Observation
from conformance.eager.distance import (
    agree_within,
    has_no_finite_element,
    has_same_values,
    measure_distance,
    tolerance_of,
)
from conformance.eager.observations import Key, Seen, Visible
from conformance.eager.rounding import Rounding


@dataclass(frozen=True)
class _Error:
    expected: str
    actual: str
    size: float = UNMEASURED


def describe(reference: Visible) -> Iterator[Observation]:
    """Turn eager's own results into plain data."""
    for key, seen in reference.items():
        is_result = key[0] != "mutations" or seen.changed
        blank = is_result and seen.tensor is not None and has_no_finite_element(seen.tensor)
        yield replace(_freeze(key, seen), blank=blank)


class Comparison:
    """Compares the results of each stage, on one of the case's inputs, with eager's.

    A wrong value that an earlier stage gave too is described in the same words, so that the checks
    can tell an inherited error from a new one.
    """

    def __init__(self, reference: Visible, given: Tolerance | None, rounding: Rounding) -> None:
        self._reference = reference
        self._given = given
        self._rounding = rounding
        self._wrong: dict[Key, list[tuple[torch.Tensor, _Error]]] = defaultdict(list)

    def observe(self, found: Visible) -> Iterator[Observation]:
        """Turn results into plain data, with the deviation of each that differs from eager's."""
        for key, seen in found.items():
            observed, eager = _freeze(key, seen), self._reference.get(key)
            if eager and eager.form == seen.form and (error := self._find_error(key, seen.tensor)):
                deviation = error.expected, error.actual
                observed = replace(observed, deviation=deviation, size=error.size)
            yield observed

    def _find_error(self, key: Key, actual: torch.Tensor | None) -> _Error | None:
        eager = self._reference[key].tensor
        if eager is None and actual is None:
            return None
        # A parameter is kept only if it has changed.
        if eager is None:
            return _Error("unchanged", "changed")
        if actual is None:
            return _Error("changed", "unchanged")
        if eager.device != actual.device:
            return _Error(f"on {eager.device}", f"on {actual.device}")
        if self._agree(key, eager, actual):
            return None
        for earlier, error in self._wrong[key]:
            if self._agree(key, earlier, actual):
                return error
        found = measure_distance(eager, actual)
        size = min(found.largest, UNMEASURED) if found.same_non_finite else UNMEASURED
        error = _Error(*found.worst, size)
        self._wrong[key].append((actual.clone(), error))
        return error

    def _agree(self, key: Key, expected: torch.Tensor, actual: torch.Tensor) -> bool:
        if self._given:
            return agree_within(expected, actual, self._given)
        found, tolerance = measure_distance(expected, actual), tolerance_of(actual)
        if found.is_within(tolerance):
            return True
        # Rounding changes values. It does not move them from one place to another.
        is_small = self._rounding.explains(key, found, tolerance)
        return is_small and not has_same_values(expected, actual)


def _freeze(key: Key, seen: Seen) -> Observation:
    return Observation(*key, seen.form, None, seen.changed, seen.detail, numeric=seen.numeric)
