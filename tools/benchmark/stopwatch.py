"""Add up CPU time by name, to tell what torch spends from what the harness does."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock


class Stopwatch:
    def __init__(self) -> None:
        self._nanoseconds: Counter[str] = Counter()
        self._running: set[str] = set()

    def seconds(self, name: str) -> float:
        return self._nanoseconds[name] / 1e9

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            if name in self._running:  # a call inside another would count twice
                return function(*args, **kwargs)
            self._running.add(name)
            start = time.process_time_ns()
            try:
                return function(*args, **kwargs)
            finally:
                self._nanoseconds[name] += time.process_time_ns() - start
                self._running.remove(name)

        return run

    @contextmanager
    def timing(self, name: str, *functions: tuple[Any, str]) -> Iterator[None]:
        """Count calls of these functions under `name`. Each is an (owner, attribute) pair."""
        with ExitStack() as stack:
            for owner, attribute in functions:
                timed = self.timed(name, getattr(owner, attribute))
                stack.enter_context(mock.patch.object(owner, attribute, timed))
            yield
