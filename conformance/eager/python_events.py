"""Following the Python code that runs: its calls, the user's lines, and its calls of builtins."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import get_ident
from types import BuiltinFunctionType, CodeType, FrameType, MethodDescriptorType
from typing import Any, Protocol

from conformance.data.errors import InputError
from conformance.torch_internals.source_files import is_user_file

_PACKAGE = str(Path(__file__).parents[1])
_monitoring: Any = getattr(sys, "monitoring", None)
_BUILTINS = (BuiltinFunctionType, MethodDescriptorType)
_UNASSIGNED_TOOLS = (3, 4)


@cache
def is_ours(file: str) -> bool:
    """Whether a file is the harness's own, and so no part of what the witness sees."""
    return file.startswith(_PACKAGE) and not is_user_file(file)


class Listener(Protocol):
    """Receives the events of the Python code that runs."""

    def on_call(self, frame: FrameType) -> None:
        """Called when a Python function begins, or a generator goes on."""

    def on_line(self) -> None:
        """Called when a line of the user's begins, or its function is left."""

    def on_builtin(self, builtin: Any) -> None:
        """Called when a function that is written in C begins."""

    def after_builtin(self, builtin: Any) -> None:
        """Called when such a function has returned or raised."""


class Hooks:
    """Sends events through `sys.settrace` and `sys.setprofile`, which slow every line."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._hooks: tuple[Any, Any] = (None, None)
        self._on = False

    @contextmanager
    def installed(self, *, builtins: bool) -> Iterator[None]:
        """Send events in this context. Calls of builtins are among them only with `builtins`."""
        tracer, profiler = sys.gettrace(), sys.getprofile()
        self._hooks = self._on_call, self._on_profile if builtins else None
        self.switch(True)
        try:
            yield
        finally:
            self.switch(False)
            sys.setprofile(profiler if callable(profiler) else None)
            sys.settrace(tracer)

    def switch(self, on: bool) -> bool:
        """Turn the events on or off, and return whether they were on."""
        was_on, self._on = self._on, on
        if on is not was_on:
            tracer, profiler = self._hooks if on else (None, None)
            sys.setprofile(profiler)
            sys.settrace(tracer)
        return was_on

    def _on_call(self, frame: FrameType, _event: str, _arg: object) -> Any:
        file = frame.f_code.co_filename
        if is_ours(file):
            return None
        self._listener.on_call(frame)
        return self._on_line if is_user_file(file) else None

    def _on_line(self, _frame: FrameType, _event: str, _arg: object) -> Any:
        self._listener.on_line()
        return self._on_line

    def _on_profile(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event[1] != "_" or is_ours(frame.f_code.co_filename):
            return
        if event == "c_call":
            self._listener.on_builtin(builtin)
        else:
            self._listener.after_builtin(builtin)


class MonitoringHooks(Hooks):
    """Sends the same events through `sys.monitoring`, which can skip the code of no interest."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._thread = get_ident()  # the events of all threads come here

    @contextmanager
    def installed(self, *, builtins: bool) -> Iterator[None]:
        callbacks = self._callbacks(builtins)
        tool = next((tool for tool in _UNASSIGNED_TOOLS if not _monitoring.get_tool(tool)), None)
        if tool is None:
            raise InputError(
                "other tools hold sys.monitoring's ids 3 and 4; fx-conformance needs one of them "
                "to follow the eager run"
            )
        _monitoring.use_tool_id(tool, "fx-conformance")
        for event, callback in callbacks.items():
            _monitoring.register_callback(tool, event, callback)
        _monitoring.set_events(tool, sum(callbacks))
        self.switch(True)
        try:
            yield
        finally:
            self.switch(False)
            _monitoring.set_events(tool, 0)
            for event in callbacks:
                _monitoring.register_callback(tool, event, None)
            _monitoring.free_tool_id(tool)

    def switch(self, on: bool) -> bool:
        was_on, self._on = self._on, on
        return was_on

    def _callbacks(self, builtins: bool) -> dict[int, Callable[..., object]]:
        events = _monitoring.events
        lines: dict[int, Callable[..., object]] = {
            events.PY_START: self._start,
            events.PY_RESUME: self._start,
            events.PY_THROW: self._throw,
            events.LINE: self._line,
            events.JUMP: self._jump,
            events.PY_RETURN: self._line,
            events.PY_YIELD: self._line,
            events.RAISE: self._raise,
            events.PY_UNWIND: self._raise,
        }
        calls = {
            events.CALL: self._call,
            events.C_RETURN: self._called,
            events.C_RAISE: self._called,
        }
        return lines | calls if builtins else lines

    def _start(self, code: CodeType, _offset: int) -> object:
        if is_ours(code.co_filename):
            return _monitoring.DISABLE
        if self._on and get_ident() == self._thread:
            self._listener.on_call(sys._getframe(1))
        return None

    def _throw(self, code: CodeType, *_: object) -> None:
        if self._on and not is_ours(code.co_filename) and get_ident() == self._thread:
            self._listener.on_call(sys._getframe(1))

    def _line(self, code: CodeType, *_: object) -> object:
        if not is_user_file(code.co_filename):
            return _monitoring.DISABLE
        if self._on and get_ident() == self._thread:
            self._listener.on_line()
        return None

    def _raise(self, code: CodeType, *_: object) -> None:
        self._line(code)  # such an event cannot be disabled

    def _jump(self, code: CodeType, source: int, target: int) -> object:
        """Report a loop within one line, which begins that line again with no event of its own."""
        if target < source and _line_at(code, source) == _line_at(code, target):
            return self._line(code)
        return _monitoring.DISABLE

    def _call(self, code: CodeType, _offset: int, function: object, _first: object) -> object:
        if is_ours(code.co_filename):
            return _monitoring.DISABLE
        if self._on and isinstance(function, _BUILTINS) and get_ident() == self._thread:
            self._listener.on_builtin(function)
        return None

    def _called(self, _code: CodeType, _offset: int, function: object, _first: object) -> None:
        if self._on and isinstance(function, _BUILTINS) and get_ident() == self._thread:
            self._listener.after_builtin(function)


def hooks_for(listener: Listener) -> Hooks:
    """Return the fastest hooks that this Python has."""
    return MonitoringHooks(listener) if _monitoring else Hooks(listener)


@cache
def _line_at(code: CodeType, offset: int) -> int | None:
    return next(line for start, end, line in code.co_lines() if start <= offset < end)
