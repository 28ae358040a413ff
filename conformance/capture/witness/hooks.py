"""Switching Python's tracer and profiler, which slow every line that runs under them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def set_python_hooks(tracer: Any, profiler: Any) -> tuple[Any, Any]:
    """Returns those that were set."""
    outer = sys.gettrace(), sys.getprofile()
    sys.setprofile(profiler if callable(profiler) else None)
    sys.settrace(tracer)
    return outer


@contextmanager
def python_hooks(tracer: Any, profiler: Any) -> Iterator[None]:
    outer = set_python_hooks(tracer, profiler)
    try:
        yield
    finally:
        set_python_hooks(*outer)


def hooked(hooks: tuple[Any, Any], run: Callable[[], Any]) -> Any:
    outer = set_python_hooks(*hooks)
    try:
        return run()
    finally:
        set_python_hooks(*outer)
