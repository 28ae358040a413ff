"""Calling the user's function that returns `(model, args, kwargs)`, once for every execution."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from conformance.data.errors import InputError
from conformance.eager.copying import deep_copy
from conformance.eager.instance import preserving_rng_state
from conformance.eager.shared_state import SavedState, find_reachable, save_for_reuse
from conformance.torch_internals.precompiled import unwrapped
from conformance.torch_internals.source_files import describe_exception


class Builder:
    """Splits one function that returns `(model, args, kwargs)` into a case's three factories.

    A case is asked for its model first, and then gets the arguments that were made with it. The
    model is used as it is. What the function returns again at each call is reset before that call.
    """

    def __init__(self, name: str, make: Callable[..., object]) -> None:
        self._name, self._make = name, make
        self._saved: SavedState | None = None
        self.args: Any = ()
        self.kwargs: Any = {}

    def build_model(self, *mesh: object) -> Any:
        if self._saved is not None:
            self._saved.reset()
            parts = self._build_parts(mesh)
        else:
            # Only a second call shows which objects the function keeps.
            with preserving_rng_state():
                earlier = find_reachable(self._build_parts(mesh))
            parts = self._build_parts(mesh)
            self._saved = _save_shared(earlier, find_reachable(parts))
            self._saved.reset()
        model, self.args, self.kwargs = parts
        return model

    def list_shared(self) -> list[Any]:
        """Return the objects that every model of this builder has in common."""
        return self._saved.objects if self._saved else []

    def _build_parts(self, mesh: tuple[object, ...]) -> tuple[Any, ...]:
        model, *arguments = _call_checked(self._name, self._make, mesh)
        if isinstance(model, torch.nn.Module):
            model.zero_grad()
        # The copy of a sharded argument would lose its process groups.
        return model, *(arguments if mesh else _copy_arguments(arguments, find_reachable(model)))


def as_factory(inputs: Any) -> Callable[..., Any]:
    """Turn an item of `more_inputs`, a tuple or a function, into a function."""
    return inputs if callable(inputs) else lambda *_mesh: _copy_arguments(inputs)


def _save_shared(earlier: Mapping[int, Any], later: Mapping[int, Any]) -> SavedState:
    """Save the objects that two models share, unless those are only such as a library's tables."""
    shared = [value for key, value in later.items() if key in earlier]
    has_state = any(isinstance(value, torch.Tensor | torch.nn.Module) for value in shared)
    return save_for_reuse(shared) if has_state else SavedState()


def _copy_arguments(arguments: Any, keep: Mapping[int, Any] | None = None) -> Any:
    """Copy arguments, since a backward frees the history of one and a write changes it for good."""
    try:
        return deep_copy(arguments, keep)
    except MemoryError:
        raise
    except Exception:
        return arguments  # such as a lock


def _call_checked(
    name: str, make: Callable[..., object], mesh: tuple[object, ...]
) -> tuple[Any, Any, Any]:
    """Call the user's function, and return its model, without `torch.compile`, and arguments."""
    try:
        made = make(*mesh)
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} raised {describe_exception(error)}") from None
    if not (isinstance(made, tuple) and len(made) in (2, 3) and callable(made[0])):
        raise InputError(
            f"{name} must return (model, args) or (model, args, kwargs), not {_describe(made)}"
        )
    model, args, kwargs = made[0], made[1], made[2] if len(made) == 3 else {}
    if not isinstance(args, tuple):
        raise InputError(
            f"{name}: args must be a tuple, not {_describe(args)}; for one argument write `(x,)`"
        )
    if not isinstance(kwargs, Mapping):
        raise InputError(f"{name}: kwargs must be a dict, not {_describe(kwargs)}")
    return unwrapped(model), args, dict(kwargs)


def _describe(value: object) -> str:
    if type(value) is tuple:
        return f"({', '.join(type(item).__name__ for item in value)})"
    return type(value).__name__
