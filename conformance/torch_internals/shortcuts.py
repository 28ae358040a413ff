"""Work of torch's that a cell can do without, as no graph, kernel or result depends on it."""

import copy
import typing
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from conformance.torch_internals.entries import Shortcut
from conformance.torch_internals.hooks import replaced
from conformance.torch_internals.names import Internals, internals


@contextmanager
def compiling_sooner() -> Iterator[None]:
    """Spare Dynamo and Inductor what they would only log, or have already worked out."""
    with (
        # Dynamo times its guards for a log, and flushes the processor's caches to do so.
        _wrapped(Internals.time_guards, lambda _time: lambda *_args: 0.0),
        # Inductor prints the same index each time that it traces a loop.
        _wrapped(Internals.print_index, cache),
        _wrapped(Internals.load_dtype_rules, _only_for_new_rules),
    ):
        yield


@contextmanager
def decomposing_sooner() -> Iterator[None]:
    """Shorten the set-up of one `run_decompositions`, which is most of it for a small graph."""
    with (
        # torch loads all composite ops into `torch.ops` twice for each namespace.
        _wrapped(Internals.materialize_ops, cache),
        # It builds two type hints for each of thousands of kernels. Those of `typing` are cached.
        _wrapped(Internals.hint_of_kernels, lambda _hint: typing.Callable),
    ):
        yield


def _wrapped(name: Shortcut, wrap: Callable[[Any], object]) -> AbstractContextManager[object]:
    original = name.get()
    return nullcontext() if original is None else replaced(name, wrap(original))


def _only_for_new_rules(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wrap the `__init__` of a singleton, which loads all dtype rules for each op of a kernel."""
    loaded = None

    def load_if_changed(handler: Any) -> None:
        nonlocal loaded
        if loaded is None or loaded != internals.dtype_rules:
            load(handler)
            loaded = copy.copy(internals.dtype_rules)

    return load_if_changed
