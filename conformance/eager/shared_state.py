"""Using one model for many executions, by putting its state back between them.

A deep copy would not be the same model: its closures, hooks and wrapped `forward`s would go on
calling the original's layers. So every module and tensor keeps its identity, and only what it
holds is put back.
"""

import argparse
import copy
import functools
import gc
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch

from conformance.eager.copying import deep_copy
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import is_user_file

# Other objects of Python's and torch's, such as loggers and process groups, are not the model's.
_ENTERED = (
    *(dict, list, tuple, set, deque, SimpleNamespace, argparse.Namespace),
    *(FunctionType, MethodType, CellType, functools.partial),
    *(torch.Tensor, torch.nn.Module, torch.optim.Optimizer),
)
_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy"}
# These keep their state in C, so each execution gets a copy in their place.
_REPLACED = (
    *(torch.Generator, torch.ScriptObject, random.Random, count),
    *(np.ndarray, np.random.Generator, np.random.RandomState),
)


def find_reachable(root: object) -> dict[int, Any]:
    """Return, by `id`, the objects that `root` holds or that its functions refer to."""
    found: dict[int, Any] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) not in found and _is_entered(value):
            found[id(value)] = value
            pending += _list_parts(value)
    return found


@dataclass(frozen=True)
class _SavedTensor:
    tensor: torch.Tensor
    is_leaf: bool
    requires_grad: bool

    def put_back(self, data: torch.Tensor, gradient: torch.Tensor | None) -> None:
        tensor = self.tensor
        if self.is_leaf:
            # A buffer gains a history by `buffer.add_(activation)`.
            (tensor if tensor.is_leaf else tensor.detach_()).requires_grad_(False).grad = None
        tensor.data = data
        if self.is_leaf:
            tensor.requires_grad_(self.requires_grad).grad = gradient


class SavedState:
    """What some objects hold now. No tensor is copied until it is `reset`."""

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self.objects = list(objects)
        self._contents = [(type(value), _list_contents(value)) for value in self.objects]
        tensors = list(filter(_has_own_data, self.objects))
        with internals.no_torch_function():
            self._tensors = [_SavedTensor(t, t.is_leaf, t.requires_grad) for t in tensors]
            self._data = [(t.data, t.grad if t.is_leaf else None) for t in tensors]

    def reset(self) -> None:
        """Put copies of the saved values back, so that earlier results keep their memory."""
        memo: dict[int, Any] = {}
        self._put_back(
            deep_copy(self._data),
            lambda value: copy.deepcopy(value, memo) if isinstance(value, _REPLACED) else value,
        )

    def restore(self) -> None:
        """Put the very values back that were saved."""
        self._put_back(self._data, lambda value: value)

    def _put_back(self, data: list[Any], renew: Callable[[Any], Any]) -> None:
        for value, (kind, contents) in zip(self.objects, self._contents, strict=True):
            if type(value) is not kind:  # a lazy module or parameter changes its class
                value.__class__ = kind
            _fill(value, [(key, renew(item)) for key, item in contents])
        with internals.no_torch_function():
            for saved, values in zip(self._tensors, data, strict=True):
                saved.put_back(*values)
        if self._tensors:
            torch.clear_autocast_cache()  # which finds a weight's cast by the weight's identity


def save_for_reuse(objects: list[Any]) -> SavedState:
    """Save the state of objects, after making their tensors fit for more than one execution."""
    with internals.no_torch_function():
        for tensor in filter(_is_single_use, filter(_has_own_data, objects)):
            data = tensor.detach().clone() if tensor.is_inference() else tensor.data
            internals.swap_tensor_impl(tensor, data.requires_grad_(tensor.requires_grad))
    return SavedState(objects)


def _is_single_use(tensor: torch.Tensor) -> bool:
    """Whether an execution could change a tensor in a way that `put_back` cannot undo."""
    if tensor.is_inference():  # its writes are not counted, so none would be seen
        return True
    # A backward frees any history but a view's, and `detach_` refuses a view that has gained one.
    return tensor.is_leaf if internals.base(tensor) is not None else not tensor.is_leaf


@contextmanager
def preserving(objects: Iterable[Any]) -> Iterator[None]:
    """Undo, when this context ends, any `reset` of these objects and what ran on them after it."""
    state = SavedState(objects)
    try:
        yield
    finally:
        state.restore()


def _is_entered(value: object) -> bool:
    if isinstance(value, type | ModuleType):
        return False
    return isinstance(value, _ENTERED) or type(value).__module__.split(".")[0] not in _LIBRARIES


def _list_parts(value: Any) -> list[Any]:
    if not isinstance(value, FunctionType):
        return [getattr(value, "__dict__", None), *gc.get_referents(value)]
    names = value.__code__.co_names if is_user_file(value.__code__.co_filename) else ()
    own = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    return [*own, *map(value.__globals__.get, names)]


def _has_own_data(value: object) -> bool:
    """Whether it is a tensor, and no wrapper such as DTensor, whose data is in its attributes."""
    return isinstance(value, torch.Tensor) and not internals.is_wrapper_subclass(value)


def _list_contents(value: Any) -> list[tuple[Any, Any]]:
    """Return the items of a mutable container, or an object's slots, each after its key if any."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | set | deque):
        return [(None, item) for item in value]
    if isinstance(value, CellType):
        return [("cell_contents", item) for item in gc.get_referents(value)]
    return list(read_slots(value).items())


def read_slots(value: object) -> dict[str, Any]:
    """Return the attributes that an object keeps in `__slots__`."""
    classes = (vars(kind) for kind in type(value).__mro__ if "__slots__" in vars(kind))
    names = (name for own in classes for name in own if type(own[name]) is MemberDescriptorType)
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _fill(value: Any, contents: list[tuple[Any, Any]]) -> None:
    """Give an object these contents. One that has them is left alone, as it may be frozen."""
    if [*map(id, chain(*_list_contents(value)))] == [*map(id, chain(*contents))]:
        return
    if isinstance(value, dict):
        value.clear()
        for key, item in contents:
            value[key] = item
    elif isinstance(value, list | set | deque):
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(item for _, item in contents)
    else:
        for name, item in contents:
            object.__setattr__(value, name, item)
