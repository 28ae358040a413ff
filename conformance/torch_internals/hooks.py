"""Hooking torch's functions, and making sure that each hook works.

A hook that torch no longer calls would lose a stage in silence, and an exception of our own would
pass for torch's, or be swallowed by it. So within `verifying_hooks`, both end in a HarnessError:
every hook has fired, there or on its trigger, and none of our code has raised.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn
from unittest import mock

import torch

from conformance.basics.errors import (
    HarnessError,
    InputError,
    MissingFeatureError,
    UnsupportedError,
)
from conformance.torch_internals.entries import Name
from conformance.torch_internals.names import TABLE

Hook = tuple[Name, Callable[..., Any]]
"""An entry of the table of names, and what is called in its place, with the original first."""

_NO_FAULT_OF_OURS = (InputError, UnsupportedError, MemoryError, RecursionError)


@dataclass
class _Log:
    installed: set[str] = field(default_factory=set)
    fired: set[str] = field(default_factory=set)
    errors: list[HarnessError] = field(default_factory=list)


class _Reached(BaseException):
    """Ends a trigger as soon as it has got to the hook. torch catches no BaseException."""


_logs = [_Log()]


@contextmanager
def verifying_hooks() -> Iterator[None]:
    """Raise a HarnessError at the end if a hook has raised, or if torch no longer calls one."""
    log = _Log()
    _logs.append(log)
    try:
        yield
    finally:
        _logs.pop()
        if log.errors:
            raise log.errors[0]
    silent = log.installed - log.fired
    for name in TABLE:
        if name.trigger and name.path in silent:
            require_called(name)


def require_called(name: Name) -> None:
    """Raise a HarnessError unless the name's trigger makes torch call a hook on it."""
    assert name.trigger is not None

    def stop(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise _Reached

    try:
        with _patched(name, stop), torch.inference_mode(False):
            name.trigger()
    except _Reached:
        return
    raise HarnessError(
        f"torch {torch.__version__} no longer calls {name}, "
        f"which fx-conformance hooks for {name.purpose}"
    )


@contextmanager
def hooked(*hooks: Hook) -> Iterator[None]:
    """Install hooks for this context. Each is called with the original, then the arguments."""
    with ExitStack() as stack:
        for name, hook in hooks:
            _logs[-1].installed.add(name.path)
            stack.enter_context(_patched(name, hook))
        yield


def replaced(name: Name, value: object) -> AbstractContextManager[object]:
    """Return a context in which `value` stands in the name's place."""
    name.get()
    return mock.patch.object(name.owner, name.attribute, value)


def _patched(name: Name, hook: Callable[..., Any]) -> AbstractContextManager[Any]:
    if name.get() is None:
        raise MissingFeatureError(f"needs {name}")
    return hooked_attribute(name.owner, name.attribute, hook, name.path)


def hooked_attribute(
    owner: Any, attribute: str, hook: Callable[..., Any], path: str
) -> AbstractContextManager[Any]:
    """Return a context in which `hook` stands in for the attribute. `path` names it in errors."""
    original, log = getattr(owner, attribute), _logs[-1]

    def observed(*args: Any, **kwargs: Any) -> Any:
        log.fired.add(path)
        try:
            return hook(original, *args, **kwargs)
        except Exception as error:
            if _is_hooks_own(error, original, args, kwargs):
                raise own_error(error, f"its hook on {path}") from error
            raise

    observed.__wrapped__ = original  # type: ignore[attr-defined]
    is_static = isinstance(inspect.getattr_static(owner, attribute), staticmethod)
    return mock.patch.object(owner, attribute, staticmethod(observed) if is_static else observed)


def hooks_caller() -> FrameType:
    """Return the frame that has called the innermost hook that is running."""
    frame = sys._getframe()
    while frame.f_code.co_qualname != "hooked_attribute.<locals>.observed":
        assert frame.f_back is not None
        frame = frame.f_back
    return frame.f_back or frame


def _is_hooks_own(error: Exception, original: Any, args: Any, kwargs: Any) -> bool:
    """Whether it arose in the hook, and neither in the original nor from a wrong call of that."""
    _, *passed = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    if isinstance(error, _NO_FAULT_OF_OURS) or getattr(original, "__code__", None) in passed:
        return False
    try:
        inspect.signature(original).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


@contextmanager
def own_work(what: str) -> Iterator[None]:
    """Mark code of ours that runs among torch's: whatever it raises is no fault of torch's."""
    try:
        yield
    except _NO_FAULT_OF_OURS:
        raise
    except Exception as error:
        raise own_error(error, what) from error


def own_error(error: Exception, what: str) -> HarnessError:
    """Turn an exception of our own code into a HarnessError, which torch cannot swallow."""
    text = "".join(traceback.format_exception(error))
    return logged(HarnessError(f"fx-conformance failed in {what}:\n{text}"))


def logged(error: HarnessError) -> HarnessError:
    """Return the error, and have `verifying_hooks` raise it even if torch swallows it."""
    _logs[-1].errors.append(error)
    return error
