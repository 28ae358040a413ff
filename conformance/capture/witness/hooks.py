"""Following the Python code that runs: its calls, the user's lines, and its calls of builtins."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

from conformance.capture.frames import is_user_file

_PACKAGE = str(Path(__file__).parents[2])


@cache
def is_ours(file: str) -> bool:
    """What the witness itself calls is no part of what it sees."""
    return file.startswith(_PACKAGE) and not is_user_file(file)


class Listener(Protocol):
    def on_call(self, frame: FrameType) -> None:
        """A Python function begins, or a generator goes on."""

    def on_line(self) -> None:
        """A line of the user's begins, or its function is left."""

    def on_builtin(self, builtin: Any) -> None:
        """A function that is written in C begins."""

    def after_builtin(self, builtin: Any) -> None:
        """It has returned or raised."""


class Hooks:
    """Through Python's tracer and profiler, which slow every line that runs under them."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._hooks: tuple[Any, Any] = (None, None)
        self._on = False

    @contextmanager
    def installed(self, *, builtins: bool) -> Iterator[None]:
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
        """Returns whether they were on."""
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
