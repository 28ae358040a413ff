"""Reading the type and the memory of a tensor, whether it is real, fake or a wrapper."""

from functools import cache
from typing import Any

import torch
from torch.fx.passes.shape_prop import TensorMetadata

from conformance.data.plain import leaves
from conformance.data.trace import TensorType
from conformance.torch_internals.distributed import wait_if_pending
from conformance.torch_internals.names import internals


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return the plain tensors that hold the data of a wrapper such as DTensor, ready to read."""
    if type(tensor) is torch.Tensor or not internals.is_wrapper_subclass(tensor):
        return [tensor]
    wait_if_pending(tensor)
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [
        inner for part in parts if isinstance(part, torch.Tensor) for inner in inner_tensors(part)
    ]


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_type(tensor: torch.Tensor) -> TensorType:
    dtype, shape, device = dtype_name(tensor.dtype), _sizes(tensor.shape), tensor.device.type
    if tensor.layout != torch.strided:
        return TensorType(dtype, shape, device)
    offset = _symbolic(tensor.storage_offset())
    return TensorType(dtype, shape, device, _sizes(tensor.stride()), offset)


def declared_type(leaf: Any) -> TensorType | None:
    """Return the type of one leaf of a node's `val`. None unless it is a tensor with a shape."""
    return tensor_type(leaf) if isinstance(leaf, torch.Tensor) and not leaf.is_nested else None


def described_type(claim: Any) -> TensorType | None:
    """Return the type in a `TensorMetadata`, which has no device. None for anything else."""
    if not isinstance(claim, TensorMetadata):
        return None
    strides = _sizes(claim.stride) if len(claim.stride) == len(claim.shape) else None
    return TensorType(dtype_name(claim.dtype), _sizes(claim.shape), "", strides)


def storages_of(value: Any) -> set[int] | None:
    """Identify the memory of a value's tensors, real or fake. None if that of one is hidden."""
    found = set()
    for tensor in (leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)):
        data = inner_tensors(tensor)[0]
        if not internals.has_storage(data) or internals.is_functorch_wrapped(data):
            return None
        with internals.no_torch_function():
            found.add(internals.storage_id(data.untyped_storage()))
    return found


def is_same_memory(a: Any, b: Any) -> bool:
    """Whether two values are tensors with the very same elements, as one and its `detach()` are."""
    is_alike = declared_type(a) is not None and declared_type(a) == declared_type(b)
    return is_alike and bool(storages_of(a)) and storages_of(a) == storages_of(b)


def fake_mode_of(leaf: Any) -> Any:
    """Return the mode of a fake tensor, also inside a wrapper. None for any other value."""
    data = inner_tensors(leaf)[0] if isinstance(leaf, torch.Tensor) else None
    return data.fake_mode if isinstance(data, internals.FakeTensor) else None


def is_static(tensor: torch.Tensor) -> bool:
    """Whether a tensor promises to stay at its address, wherever it is passed."""
    is_marked = getattr(tensor, "_dynamo_static_input_type", None) is not None
    return is_marked or isinstance(tensor, torch.nn.Parameter)


def is_real_tensor(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and not (leaf.is_meta or internals.is_fake(leaf))


def _sizes(sizes: Any) -> tuple[int | str, ...]:
    return tuple(map(_symbolic, sizes))


def _symbolic(size: Any) -> int | str:
    if type(size) is int:
        return size
    text = str(size)
    return int(text) if text.isdigit() else text
