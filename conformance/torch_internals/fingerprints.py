"""Reducing a tensor to the few numbers by which graph nodes are tied to eager ops."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from conformance.data.plain import leaves
from conformance.data.trace import TensorType, Value, Values
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import dtype_name, inner_tensors, tensor_type

# Larger tensors are projected from a sample, so a fingerprint costs one pass and no copy.
_SAMPLE = 4096
# Masks hold -inf or the lowest float, which would drown every other element.
_HUGE = 1e30
_NAN, _LARGE = 0.7315, 3.1923
_WEIGHTS = np.random.default_rng(0).standard_normal((2, _SAMPLE))
# Nearly every tensor is a dense one on the CPU, and then there is nothing more to ask it.
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ORDINARY = internals.dispatch_keys(torch.empty(0, device="cpu"))


def fingerprints(result: Any) -> Values:
    return tuple(
        fingerprint(leaf) if isinstance(leaf, torch.Tensor) else None for leaf in leaves(result)
    )


def fingerprint(tensor: torch.Tensor) -> Value | None:
    """Reduce a tensor to its type, its norm and two projections.

    Returns None if its elements cannot be read, as those of a fake, sparse or nested one.
    """
    with internals.no_torch_function(), internals.no_functorch():
        if type(tensor) in _PLAIN and internals.dispatch_keys(tensor) == _ORDINARY:
            data, kind = (
                tensor,
                _ordinary_type(
                    tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
                ),
            )
        elif (data := _readable(tensor)) is not None:
            kind = tensor_type(tensor)
        else:
            return None
        with internals.no_dispatch():
            return Value(kind, data.numel(), *_sketch(data.data))


@lru_cache(maxsize=4096)
def _ordinary_type(
    dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...], offset: int
) -> TensorType:
    return TensorType(dtype_name(dtype), tuple(shape), "cpu", strides, offset)


def _readable(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return the plain, dense tensor that holds the elements, if there is one."""
    while internals.is_functorch_wrapped(tensor):
        tensor = internals.functorch_unwrapped(tensor)
    if tensor.is_nested:
        return None
    data = inner_tensors(tensor)[0]
    has_dispatch = internals.dispatch_keys(data).has(internals.python_key)
    unreadable = (
        isinstance(data, internals.FakeTensor) or has_dispatch or data.is_meta or data.is_quantized
    )
    return (
        None
        if unreadable or data.layout != torch.strided or internals.zero_tensor_test(data)()
        else data
    )


def _sketch(data: torch.Tensor) -> tuple[float, tuple[float, float]]:
    """Return the norm and two fixed random projections of the elements, or of a sample of them."""
    if data.is_complex():
        data = torch.view_as_real(data.resolve_conj())
    size = data.numel()
    sample = data if size <= _SAMPLE else _take(data, _sample_positions(size))
    scratch, flat = _scratch(sample.shape)
    scratch.copy_(sample)
    norm = math.sqrt(np.vdot(flat, flat))
    if not norm < _HUGE:
        flat = np.where(np.abs(flat) < _HUGE, flat, np.sign(flat) * _LARGE)
        flat = np.where(np.isnan(flat), _NAN, flat)
        norm = math.sqrt(np.vdot(flat, flat))
    if norm == 0 and size > _SAMPLE and data.is_floating_point():
        # A sparse gradient's sample is often all zeros. Its extremes still tell it apart.
        low, high = (float(end.nan_to_num(_NAN, _LARGE, -_LARGE)) for end in data.aminmax())
        return high - low, (low, high)
    first, second = _weights(len(flat)).dot(flat).tolist()
    return norm, (first, second)


@lru_cache(maxsize=256)
def _scratch(shape: torch.Size) -> tuple[torch.Tensor, np.ndarray]:
    """Return one buffer as a tensor and as an array. NumPy's view keeps it from being resized."""
    flat = np.empty(shape.numel())
    with torch.inference_mode(False):
        return torch.from_numpy(flat).view(shape), flat


@lru_cache(maxsize=256)
def _weights(size: int) -> np.ndarray:
    return np.ascontiguousarray(_WEIGHTS[:, :size])


@lru_cache(maxsize=256)
def _sample_positions(size: int) -> torch.Tensor:
    return torch.from_numpy(np.sort(np.random.default_rng(0).integers(size, size=_SAMPLE)))


def _take(data: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    positions = positions.to(data.device)
    try:
        return torch.take(data, positions)
    except NotImplementedError:  # `take` lacks the narrowest dtypes
        return data.reshape(-1)[positions]
