"""Hearing when code reads or writes a node's `meta`."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import fx

from conformance.torch_internals.hooks import never_compile
from conformance.torch_internals.names import internals
from conformance.torch_internals.patching import patched


class Switch(threading.local):
    """A flag of which each thread has its own."""

    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on

    @contextmanager
    def set_to(self, is_on: bool) -> Iterator[None]:
        before, self.is_on = self.is_on, is_on
        try:
            yield
        finally:
            self.is_on = before


@contextmanager
def noting_accesses(note: Callable[[fx.Node], None], switch: Switch) -> Iterator[None]:
    """Call `note` before each access to a node's `meta`, in the threads whose switch is on."""
    slot = inspect.getattr_static(fx.Node, "meta", internals.node_meta)

    def read(node: fx.Node) -> Any:
        if switch.is_on:
            note(node)
        return slot.__get__(node)

    def write(node: fx.Node, meta: Any) -> None:
        if switch.is_on:
            note(node)
        slot.__set__(node, meta)

    for function in (read, write, note):
        never_compile(function.__code__)
    with patched(fx.Node, "meta", property(read, write)):
        yield
