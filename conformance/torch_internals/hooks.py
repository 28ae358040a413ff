"""Hooking torch's functions, and making sure that each hook works.

A hook that torch no longer calls would lose a stage in silence, and an exception of our own would
pass for torch's, or be swallowed by it. So within `verifying_hooks`, both end in a HarnessError:
every hook has fired, there or on its trigger, and none of our code has raised.
"""

import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn
from unittest import mock

import torch

from conformance.basics.errors import HarnessError, InputError, UnsupportedError
from conformance.torch_internals.names import NAMES, get

Hook = tuple[str, Callable[..., Any]]
"""A path in the table of names, and what is called in its place, with the original first."""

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
    log = _Log()
    _logs.append(log)
    try:
        yield
    finally:
        _logs.pop()
        if log.errors:
            raise log.errors[0]
    for path in sorted(log.installed - log.fired):
        require_called(path)


def require_called(path: str) -> None:
    """Raise a HarnessError unless the name's trigger makes torch call a hook on it."""
    name = NAMES[path]
    assert name.trigger is not None

    def stop(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise _Reached

    try:
        with _patched(path, stop), torch.inference_mode(False):
            name.trigger()
    except _Reached:
        return
    raise HarnessError(
        f"torch {torch.__version__} no longer calls {path}, "
        f"which fx-conformance hooks for {name.purpose}"
    )


@contextmanager
def hooked(*hooks: Hook) -> Iterator[None]:
    with ExitStack() as stack:
        for path, hook in hooks:
            _logs[-1].installed.add(path)
            stack.enter_context(_patched(path, hook))
        yield


def _patched(path: str, hook: Callable[..., Any]) -> Any:
    get(path)
    owner, _, attribute = path.rpartition(".")
    return hooked_attribute(pkgutil.resolve_name(owner), attribute, hook, path)


def hooked_attribute(owner: Any, attribute: str, hook: Callable[..., Any], path: str) -> Any:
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
    _logs[-1].errors.append(error)
    return error
