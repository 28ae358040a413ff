"""How far a tensor is from eager's, measured against the size of eager's own elements."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from conformance.data.case import Tolerance
from conformance.torch_internals.tensors import inner_tensors

# Wider than one op's rounding, because compilers reorder sums and skip intermediate casts.
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
_CHUNK = 1 << 20  # elements compared at a time, to bound the temporaries
_SAMPLE = 1 << 12  # elements of a chunk from which the typical size is taken
_SIZE_OF_ZEROS = 1e-38  # so that any other value is far from a tensor of zeros


@dataclass(frozen=True)
class Distance:
    """How far a tensor is from eager's.

    An element's error is `(actual - eager) / (|eager| + eager's typical size)`.
    """

    largest: float = 0  # of the errors
    rms: float = 0
    bias: float = 0  # the share of eager's tensor that was lost or gained: 0.5 if it was halved
    same_non_finite: bool = True  # NaNs and infinities, which the numbers above leave out, agree
    worst: tuple[str, str] = ("", "")  # the element that is furthest off: eager's, and the actual

    def is_within(self, tolerance: float) -> bool:
        return self.same_non_finite and self.largest <= tolerance


def tolerance_of(tensor: torch.Tensor) -> float:
    """Return the error that an element may have: none for integers and the narrowest floats."""
    return _TOLERANCES.get(tensor.dtype.to_real(), 0)


def measure_distance(eager: torch.Tensor, actual: torch.Tensor) -> Distance:
    """Measure two tensors of one shape. A subclass is as far off as its furthest inner tensor."""
    pairs = zip(inner_tensors(eager), inner_tensors(actual), strict=False)
    distances = (_measure_plain(*pair) for pair in pairs)
    return max(distances, key=lambda found: (not found.same_non_finite, found.largest))


def agree_within(eager: torch.Tensor, actual: torch.Tensor, given: Tolerance) -> bool:
    """Compare by a case's own `rtol` and `atol`."""
    for pair in zip(inner_tensors(eager), inner_tensors(actual), strict=False):
        for want, got in zip(*map(_split, pair), strict=True):
            # Rounding errors in a sum grow with its terms, so `atol` grows with the values.
            scale = max(1.0, float(_widen(want).abs().nan_to_num(0, 0, 0).median()))
            close = torch.isclose(
                _widen(got), _widen(want), given.rtol, given.atol * scale, equal_nan=True
            )
            if not close.all():
                return False
    return True


def has_same_values(eager: torch.Tensor, actual: torch.Tensor) -> bool:
    """Whether the two hold exactly the same values, in whatever places."""

    def sort(tensor: torch.Tensor) -> torch.Tensor:
        flat = torch.cat([chunk for part in inner_tensors(tensor) for chunk in _split(part)])
        return (flat.real if flat.is_complex() else flat).sort().values

    return bool(torch.equal(sort(eager), sort(actual)))


def has_no_finite_element(tensor: torch.Tensor) -> bool:
    """Whether it is all NaN or infinite, as it would still be after most miscompilations."""
    data = inner_tensors(tensor)[0]
    if data.is_nested or data.is_meta or not (tolerance_of(data) and data.numel()):
        return False
    return not any(chunk.isfinite().any() for chunk in _split(data))


def _measure_plain(eager: torch.Tensor, actual: torch.Tensor) -> Distance:
    if eager.shape != actual.shape:  # of inner tensors
        return Distance(same_non_finite=False, worst=(str(eager.shape), str(actual.shape)))
    pairs = list(zip(_split(eager), _split(actual), strict=True))
    if all(torch.equal(want, got) for want, got in pairs):
        return Distance()
    typical = _find_typical_size(want for want, _ in pairs)
    largest = squares = along = length = 0.0
    furthest, worst = -1.0, ("", "")
    for number, (want, got) in enumerate(pairs):
        errors, direction, mismatched = _compute_errors(want, got, typical)
        largest = max(largest, float(errors.abs().max()))
        squares += float(torch.vdot(errors, errors).real)
        along += float(torch.vdot(direction, errors).real)
        length += float(torch.vdot(direction, direction).real)
        off, index = errors.abs().masked_fill(mismatched, math.inf).max(0)
        if off > furthest:
            place = _locate(number * _CHUNK + int(index), eager.shape)
            furthest = float(off)
            worst = f"{want[index].item()!r} at {place}", f"{got[index].item()!r} at {place}"
    rms = math.sqrt(squares / eager.numel())
    return Distance(largest, rms, abs(along) / (length or 1), furthest < math.inf, worst)


def _compute_errors(
    want: torch.Tensor, got: torch.Tensor, typical: float
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the errors, eager's elements in the same unit, and where non-finite ones differ."""
    wide, other = _widen(want), _widen(got)
    finite = wide.isfinite() & other.isfinite()
    mismatched = ~finite & (wide != other) & ~(wide.isnan() & other.isnan())
    # Integers beyond 2**53 can differ and still be the same float.
    difference = got - want if want.dtype == torch.int64 else other - wide
    unit = wide.abs() + typical
    return (difference / unit).where(finite, 0), (wide / unit).where(finite, 0), mismatched


def _find_typical_size(chunks: Iterable[torch.Tensor]) -> float:
    """Return the median of the distinct sizes, which neither zeros nor a mask's -1e9 decide."""
    samples = []
    for chunk in chunks:
        sizes = _widen(chunk).abs()
        sizes = sizes[(sizes > 0) & sizes.isfinite()]
        samples.append(sizes[:: len(sizes) // _SAMPLE + 1])
    different = torch.cat(samples).unique()
    return float(different.median()) if len(different) else _SIZE_OF_ZEROS


def _split(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if tensor.dtype == torch.complex32:  # which has no comparisons
        tensor = tensor.cfloat()
    flat = tensor.detach().to_dense().reshape(-1)
    return (flat[start : start + _CHUNK].cpu() for start in range(0, len(flat), _CHUNK))


def _widen(chunk: torch.Tensor) -> torch.Tensor:
    if chunk.is_quantized:
        chunk = chunk.dequantize()
    return chunk.cdouble() if chunk.is_complex() else chunk.double()


def _locate(index: int, shape: torch.Size) -> list[int]:
    return [int(axis) for axis in torch.unravel_index(torch.tensor(index, device="cpu"), shape)]
