"""Hooking torch's functions, and making sure that each hook works.

A hook that torch no longer calls would lose a stage in silence, and an exception of our own would
pass for torch's, or be swallowed by it. So within `verifying_hooks`, both end in a HarnessError:
every hook has fired, there or on its trigger, and none of our code has raised.

A hook acts only in the thread that installed it, unless it is for all. Dynamo never traces one.
"""

import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FrameType
from typing import Any, NoReturn
from unittest import mock

import torch

from conformance.data.errors import HarnessError, InputError, UnsupportedError
from conformance.torch_internals.entries import Name
from conformance.torch_internals.names import TABLE, internals
from conformance.torch_internals.patching import patched
from conformance.torch_internals.settings import inductors_defaults

Hook = tuple[Name, Callable[..., Any]]
"""An entry of the table of names, and what is called in its place, with the original first."""

_NO_FAULT_OF_OURS = (InputError, UnsupportedError, MemoryError, RecursionError)


@dataclass
class _Log:
    installed: set[str] = field(default_factory=set)
    fired: set[str] = field(default_factory=set)
    errors: list[HarnessError] = field(default_factory=list)
    forgives: bool = False  # torch goes on as if a hook that raises were not there


class _Reached(BaseException):
    """Ends a trigger as soon as it has got to the hook. torch catches no BaseException."""


_log: ContextVar[_Log | None] = ContextVar("log", default=None)


def _current_log() -> _Log:
    return _log.get() or _Log()


@contextmanager
def _logging(log: _Log) -> Iterator[None]:
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)


def keeping_errors_in(errors: list[HarnessError]) -> AbstractContextManager[None]:
    """Return a context whose hooks add their own errors to a list, and never raise them."""
    return _logging(_Log(errors=errors, forgives=True))


@contextmanager
def verifying_hooks() -> Iterator[None]:
    """Raise a HarnessError at the end if a hook has raised, or if torch no longer calls one."""
    log = _Log()
    try:
        with _logging(log):
            yield
    finally:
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

    settings = inductors_defaults() if name.path.startswith("torch._inductor") else nullcontext()
    try:
        with _patched(name, stop), torch.inference_mode(False), settings:
            name.trigger()
    except _Reached:
        return
    raise HarnessError(
        f"torch {torch.__version__} no longer calls {name}, "
        f"which fx-conformance hooks for {name.purpose}"
    )


@contextmanager
def hooked(*hooks: Hook, all_threads: bool = False) -> Iterator[None]:
    """Install hooks for this context. Each is called with the original, then the arguments."""
    with ExitStack() as stack:
        for name, hook in hooks:
            _current_log().installed.add(name.path)
            stack.enter_context(_patched(name, hook, all_threads))
        yield


def replaced(name: Name, value: object) -> AbstractContextManager[object]:
    """Return a context in which `value` stands in the name's place."""
    name.get()
    return mock.patch.object(name.owner, name.attribute, value)


def _patched(
    name: Name, hook: Callable[..., Any], all_threads: bool = False
) -> AbstractContextManager[Any]:
    name.get()  # raises if it is gone
    return hooked_attribute(name.owner, name.attribute, hook, name.path, all_threads)


@contextmanager
def hooked_attribute(
    owner: Any, attribute: str, hook: Callable[..., Any], path: str, all_threads: bool = False
) -> Iterator[None]:
    """Let `hook` stand in for the attribute in this context. `path` names it in errors."""
    thread, is_on = threading.get_ident(), True

    def applies() -> bool:
        return is_on and (all_threads or threading.get_ident() == thread)

    observed = with_hook(getattr(owner, attribute), hook, path, applies)
    # torch calls some of its functions' own attributes, such as `clear_cache` of `cache_on_self`.
    own = getattr(observed.__wrapped__, "__dict__", {})  # type: ignore[attr-defined]
    vars(observed).update({name: value for name, value in own.items() if name[0] != "_"})
    is_static = isinstance(inspect.getattr_static(owner, attribute), staticmethod)
    with patched(owner, attribute, staticmethod(observed) if is_static else observed):
        try:
            yield
        finally:
            is_on = False


def with_hook(
    original: Any, hook: Callable[..., Any], path: str, applies: Callable[[], bool]
) -> Callable[..., Any]:
    """Return a function that calls `hook` in the original's place, whenever that `applies`."""
    log, set_eval_frame = _current_log(), internals.set_eval_frame

    def observed(*args: Any, **kwargs: Any) -> Any:
        dynamo = set_eval_frame(None)
        if not applies():
            set_eval_frame(dynamo)
            return original(*args, **kwargs)
        token = _log.set(log)  # for the hooks that this one installs
        try:
            log.fired.add(path)
            return _run_hook(
                hook, _Original(original, dynamo, set_eval_frame), args, kwargs, path, log
            )
        finally:
            _log.reset(token)
            set_eval_frame(dynamo)

    never_compile(observed.__code__)
    observed.__wrapped__ = original  # type: ignore[attr-defined]
    return observed


@cache
def never_compile(code: CodeType) -> None:
    """Keep Dynamo from compiling a function of ours that torch calls."""
    skip, default = internals.FrameAction.SKIP, internals.FrameAction.DEFAULT
    internals.set_strategy(code, internals.FrameExecStrategy(skip, default))


class _Original:
    """The function that a hook wraps. It runs with Dynamo as it was, and keeps how it ended."""

    def __init__(self, function: Any, dynamo: Any, set_eval_frame: Any) -> None:
        self.__wrapped__ = function
        self._dynamo = dynamo
        self._set_eval_frame = set_eval_frame
        self.results: list[Any] = []
        self.error: Exception | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._set_eval_frame(self._dynamo)
        try:
            self.results.append(self.__wrapped__(*args, **kwargs))
        except Exception as error:
            self.error = error
            raise
        finally:
            self._set_eval_frame(None)
        return self.results[-1]


def _run_hook(hook: Any, original: _Original, args: Any, kwargs: Any, path: str, log: _Log) -> Any:
    try:
        return hook(original, *args, **kwargs)
    except Exception as error:
        if error is original.error or (isinstance(error, _NO_FAULT_OF_OURS) and not log.forgives):
            raise
        if not _is_valid_call(original, args, kwargs):
            return original(*args, **kwargs)  # for torch's own words on that
        own = own_error(error, f"its hook on {path}")
        if not log.forgives:
            raise own from error
    if original.error:
        raise original.error
    return original.results[-1] if original.results else original(*args, **kwargs)


_RUN_HOOK = _run_hook.__code__


def _is_valid_call(original: _Original, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(original).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def hooks_caller() -> FrameType:
    """Return the frame that has called the innermost hook that is running."""
    frame, is_in_hook = sys._getframe(), True
    while frame.f_back and (is_in_hook or frame.f_globals is globals()):
        # Another hook on the same function may have called this one, as its original.
        code = frame.f_code
        is_in_hook = code is _Original.__call__.__code__ or (is_in_hook and code is not _RUN_HOOK)
        frame = frame.f_back
    return frame


@contextmanager
def own_work(what: str) -> Iterator[None]:
    """Mark code of ours that runs among torch's: whatever it raises is no fault of torch's."""
    try:
        yield
    except _NO_FAULT_OF_OURS:
        raise
    except Exception as error:
        raise own_error(error, what) from error


@contextmanager
def guarded(what: str) -> Iterator[None]:
    """Mark work of ours that torch can do without. Under `keeping_errors_in`, it never raises."""
    if not _current_log().forgives:
        yield
        return
    try:
        yield
    except Exception as error:
        own_error(error, what)


def own_error(error: Exception, what: str) -> HarnessError:
    """Turn an exception of our own code into a HarnessError, which torch cannot swallow."""
    text = "".join(traceback.format_exception(error))
    return logged(HarnessError(f"fx-conformance failed in {what}:\n{text}"))


def logged(error: HarnessError) -> HarnessError:
    """Return the error, and have `verifying_hooks` raise it even if torch swallows it."""
    _current_log().errors.append(error)
    return error
