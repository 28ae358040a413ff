"""Pickling a model for a fresh interpreter, with its closures, source lines and settings."""

import importlib
import io
import linecache
import marshal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import cloudpickle
import torch

from conformance.data.errors import InputError
from conformance.torch_internals.names import internals
from conformance.torch_internals.precompiled import inside
from conformance.torch_internals.settings import changed_settings, resolve

T = TypeVar("T")


def pickle_with_settings(contents: T, backends: Sequence[str]) -> Callable[[], T]:
    """Return a picklable function that restores this process's settings and gives `contents`."""
    buffer = io.BytesIO()
    # Through torch.save, which keeps views of one tensor as views.
    pickling = SimpleNamespace(__name__="cloudpickle", Pickler=_Pickler)
    try:
        torch.save((contents, _Settings.current(backends)), buffer, pickle_module=pickling)
    except Exception as error:
        raise _cannot_send(error) from None
    return partial(_unpickle, buffer.getvalue())


@cache
def _unpickle(data: bytes) -> Any:
    try:
        contents, settings = torch.load(io.BytesIO(data), weights_only=False)
    except Exception as error:
        raise _cannot_send(error) from None
    settings.restore()
    return contents


def _cannot_send(error: Exception) -> InputError:
    cause = f"{type(error).__name__}: {error}"
    return InputError(f"cannot send the model to a fresh interpreter ({cause})")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (plain := inside(value)) is not value:  # torch's wrappers hold what it has compiled
            return _compile_again, (plain,)
        if isinstance(value, CodeType):  # cloudpickle would drop its file, and so its lines
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
            return importlib.import_module, (value.__name__,)  # also torch's subclasses of modules
        if isinstance(value, FunctionType):
            # Dynamo finds a function's globals through their module's name, so they must be its.
            name = value.__globals__.get("__name__", "")
            if getattr(sys.modules.get(name), "__dict__", None) is value.__globals__:
                self.globals_ref.setdefault(id(value.__globals__), _GlobalsOf(name))
        return super().reducer_override(value)


def _compile_again(plain: Any) -> Any:
    return torch.compile(plain, backend="eager")


@dataclass(frozen=True)
class _GlobalsOf:
    module: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _globals_of, (self.module,)


def _globals_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


@dataclass(frozen=True)
class _Settings:
    """What a fork would have inherited, and no import brings back."""

    lines: dict[str, Any]  # a notebook's cells are in no file
    settings: dict[str, object]
    dtype: torch.dtype
    backends: dict[str, Any]
    containers: list[tuple[Any, Any]]  # each with how it is saved, if it can be

    @classmethod
    def current(cls, backends: Sequence[str]) -> "_Settings":
        cached, compilers = linecache.cache.copy(), internals.registered_backends
        return cls(
            {
                name: entry
                for name, entry in cached.items()
                if len(entry) > 1 and not _is_file(name)
            },
            changed_settings(),
            torch.get_default_dtype(),
            {name: compilers[name] for name in backends if name in compilers},
            [
                (node, internals.SUPPORTED_SERIALIZED_TYPES.get(kind))
                for kind, node in internals.SUPPORTED_NODES.copy().items()
                if _is_users_own(kind)
            ],
        )

    def restore(self) -> None:
        linecache.cache.update(self.lines)
        for setting, value in self.settings.items():
            setattr(*resolve(setting), value)
        torch.set_default_dtype(self.dtype)
        for name in self.backends.keys() - internals.list_backends(exclude_tags=()):
            internals.register_backend(self.backends[name], name)
        for node, saved in self.containers:
            if node.type not in internals.SUPPORTED_NODES:
                _register(node, saved)


def _is_file(name: str) -> bool:
    return not name.startswith("<") and Path(name).exists()


def _is_users_own(kind: Any) -> bool:
    """Whether no import registers the class: it is a script's, a notebook's or a function's."""
    module, name = getattr(kind, "__module__", ""), getattr(kind, "__qualname__", "")
    return not module.startswith("torch.") and (module == "__main__" or "<locals>" in name)


def _register(node: Any, saved: Any) -> None:
    internals.register_pytree_node(
        node.type,
        node.flatten_fn,
        node.unflatten_fn,
        flatten_with_keys_fn=node.flatten_with_keys_fn,
        serialized_type_name=saved and saved.serialized_type_name,
        to_dumpable_context=saved and saved.to_dumpable_context,
        from_dumpable_context=saved and saved.from_dumpable_context,
    )
