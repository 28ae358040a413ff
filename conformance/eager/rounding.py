"""Telling rounding from error, where a result is further from eager's than the tolerance.

In a deep model, in half precision, or where terms cancel, rounding alone moves a result by more
than any fixed tolerance allows. So we measure how far it moves each result of this model: eager
runs again in float64, and several times with the inputs of every op nudged by a rounding error. A
difference is rounding if it is not much larger than what one of those runs shows.
"""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from conformance.eager.distance import Distance, measure_distance, tolerance_of
from conformance.eager.instance import Instance
from conformance.eager.observations import Key, Visible
from conformance.torch_internals.control_flow import plain_control_flow
from conformance.torch_internals.modes import AtenOps, written_by
from conformance.torch_internals.names import internals

# Relative to each element: a few units in the last place, or one where there are few to spare.
_NUDGES = {torch.float64: 2e-15, torch.float32: 1e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}
# One more error is common to all elements, as that of a rounded mean is to all that it is taken
# from. Independent errors cancel in a long sum, and this one does not. Kernels keep such values in
# float32 at least.
_COMMON_NUDGES = {torch.float64: 2e-15, torch.float32: 1e-6}
_NUDGED_RUNS = 4
_TIMES_ROUNDING = 4
# A run can also flip a `topk` or a sign, and then says little about rounding. So a result that has
# lost or gained this share of itself is only excused if most runs move it as far.
_GROSS_BIAS = 0.25
# Most runs move a result this far if it is zero but for rounding, as the gradient of a bias before
# a BatchNorm is. Each element is then off by its own size, and the share that it lost is chance.
_ALL_ROUNDING_RMS = 0.5

Run = Callable[[Instance], Visible]
Movement = dict[Key, Distance]
"""How far one other way of rounding has moved each result."""


class Rounding:
    """The movements of one model's results. Each is taken from `movements` when first needed."""

    def __init__(self, movements: Iterable[Movement]) -> None:
        self._made: list[Movement] = []
        self._pending = iter(movements)

    def explains(self, key: Key, found: Distance, tolerance: float) -> bool:
        """Whether rounding alone can move this result as far as `found`."""
        if not (tolerance and found.same_non_finite):
            return False
        if found.bias > _GROSS_BIAS and not self._usually_explains(key, found.bias):
            return False
        return any(
            found.largest <= tolerance + _TIMES_ROUNDING * moved.largest
            and found.rms <= tolerance + _TIMES_ROUNDING * moved.rms
            for moved in self._list_distances(key)
        )

    def _usually_explains(self, key: Key, bias: float) -> bool:
        runs = list(self._list_distances(key)) or [Distance()]
        is_all_rounding = statistics.median(moved.rms for moved in runs) >= _ALL_ROUNDING_RMS
        usual_bias = statistics.median(moved.bias for moved in runs)
        return is_all_rounding or bias <= _TIMES_ROUNDING * usual_bias

    def _list_distances(self, key: Key) -> Iterator[Distance]:
        yield from (movement[key] for movement in self._made if key in movement)
        for movement in self._pending:
            self._made.append(movement)
            if key in movement:
                yield movement[key]


def measure_movements(
    build: Callable[[], Instance], run: Run, reference: Visible, *, draws_random_numbers: bool
) -> Iterator[Movement]:
    """Run fresh instances in each other way of rounding, and measure them against `reference`."""

    def measure(way: Callable[[Instance, Run], Visible]) -> Movement:
        try:
            with plain_control_flow():
                return _measure_movement(way(build(), run), reference)
        except MemoryError:
            raise
        except Exception:  # a model may refuse float64; that run then excuses nothing
            return {}

    # A result that moves by itself, as with a global counter, says nothing about rounding.
    repeated = measure(lambda instance, run: run(instance))
    steady = {
        key for key, moved in repeated.items() if moved.is_within(_find_tolerance(reference, key))
    }
    ways = [partial(_run_nudged, seed) for seed in range(_NUDGED_RUNS)]
    if not draws_random_numbers:  # in float64 it would draw others
        ways.insert(0, partial(_run_in_float64))
    for way in ways:
        yield {key: moved for key, moved in measure(way).items() if key in steady}


def _find_tolerance(reference: Visible, key: Key) -> float:
    tensor = reference[key].tensor
    return 0 if tensor is None else tolerance_of(tensor)


def _measure_movement(found: Visible, reference: Visible) -> Movement:
    moved = {}
    for key in found.keys() & reference.keys():
        eager, other = reference[key].tensor, found[key].tensor
        if eager is None or other is None or eager.is_nested:
            continue
        if tolerance_of(eager) and eager.shape == other.shape:
            moved[key] = measure_distance(eager, other.to(eager.dtype))
    return moved


def _run_in_float64(instance: Instance, run: Run) -> Visible:
    for tensor in instance.state().values():
        tensor.data = _widen(tensor.data)
    args, kwargs = internals.tree_map_only(torch.Tensor, _widen, (instance.args, instance.kwargs))
    return run(dataclasses.replace(instance, args=args, kwargs=kwargs))


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    return tensor.detach().double().requires_grad_(tensor.requires_grad)


def _run_nudged(seed: int, instance: Instance, run: Run) -> Visible:
    generator = torch.Generator().manual_seed(seed)  # not the model's, which must draw as before
    with AtenOps(partial(_call_nudged, generator)):
        return run(instance)


def _call_nudged(
    generator: torch.Generator, op: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Run an ATen op with a rounding error added to each input that it does not write."""
    if op.namespace != "aten" or op.is_view:
        return op(*args, **kwargs)
    written = set(map(id, written_by(op, args, kwargs)))

    def nudge(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if id(tensor) in written else _nudge(tensor, generator)

    return op(*internals.tree_map_only(torch.Tensor, nudge, args), **kwargs)


def _nudge(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    if internals.is_wrapper_subclass(tensor):
        return internals.transform_subclass(tensor, lambda _, inner: _nudge(inner, generator))
    real = tensor.dtype.to_real()
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
    if real not in _NUDGES or not is_plain or tensor.layout != torch.strided:
        return tensor
    own = _NUDGES[real] * _draw_noise(tensor.shape, generator).to(tensor.device)
    common = _COMMON_NUDGES.get(real, 0) * float(_draw_noise(torch.Size(), generator))
    size = tensor.abs()
    nudged = (tensor * (1 + own) + common * size).to(tensor.dtype)
    # Small whole numbers, as in masks and positions, have no rounding error.
    exact = (size == size.round()) & (size < 1 / torch.finfo(real).eps)
    return torch.empty_like(tensor).copy_(nudged.where(~exact & nudged.isfinite(), tensor))


def _draw_noise(shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Draw numbers between -1 and 1."""
    return 2 * torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu") - 1
