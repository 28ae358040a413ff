"""Copying a model's arguments and tensors, including the tensors that `copy.deepcopy` refuses."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from conformance.torch_internals.modes import TorchCalls
from conformance.torch_internals.names import internals


def deep_copy(value: Any, keep: Mapping[int, Any] | None = None) -> Any:
    """Copy a value, but for the objects in `keep`, which has them by `id`.

    A view stays a view of its base's copy, and a tensor that is no leaf stays none.
    """
    with TorchCalls(_call):
        return copy.deepcopy(value, dict(keep or {}))


def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function is torch.Tensor.__deepcopy__:
        return _copy_of(*args)
    return function(*args, **kwargs)


def _copy_of(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    if id(tensor) not in memo:
        with torch.enable_grad():
            memo[id(tensor)] = _new_copy(tensor, memo)
    copied: torch.Tensor = memo[id(tensor)]
    return copied


def _new_copy(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    base = internals.base(tensor)
    if base is not None and _is_plain_view(tensor, base):
        copied = _copy_of(base, memo).as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )
    elif tensor.is_leaf:
        return _copy_of_leaf(tensor, memo)
    else:
        copied = _copy_of_leaf(tensor.detach(), {}).requires_grad_().clone()
    vars(copied).update(copy.deepcopy(vars(tensor), memo))  # such as Dynamo's marks
    if copied.requires_grad:
        copied.retain_grad()  # to compare its gradient
    return copied if copied.requires_grad else copied.requires_grad_(tensor.requires_grad)


def _is_plain_view(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether `as_strided` of the base makes the same view, with the same gradient."""
    is_dense = type(view) is torch.Tensor and view.layout == torch.strided and not view.is_nested
    has_same_elements = view.dtype == base.dtype and not (view.is_conj() or view.is_neg())
    is_whole = is_dense and type(base) is torch.Tensor and base.is_contiguous()
    return is_whole and has_same_elements and base.requires_grad == (not view.is_leaf)


def _copy_of_leaf(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    try:
        copied: torch.Tensor = tensor.__deepcopy__(memo)
    except (RuntimeError, TypeError):  # as for a subclass that has no `new_empty` of its own
        copied = tensor.detach().clone()
        if type(copied) is not type(tensor):
            copied = copied.as_subclass(type(tensor))
        vars(copied).update(copy.deepcopy(vars(tensor), memo) | vars(copied))
        copied.requires_grad_(tensor.requires_grad)
    return copied
