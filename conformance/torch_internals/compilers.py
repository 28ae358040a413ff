"""Taking a graph from Inductor, and handing a compiled one back to AOTAutograd."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import fx

from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals

Boxed = Callable[[list[Any]], Any]


def boxed(function: Boxed) -> Boxed:
    """Mark a function so that AOTAutograd passes it a graph's arguments as one list."""

    def call(args: list[Any]) -> Any:
        return function(args)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def after_post_grad_passes(take: Callable[[fx.GraphModule], None]) -> AbstractContextManager[None]:
    """Return a context in which `take` gets each top-level graph after its last post-grad pass.

    `post_grad_custom_post_pass` is too early: the passes after it still lose metadata.
    """
    depth = 0  # the passes call themselves for each subgraph

    def run_passes(passes: Any, /, module: fx.GraphModule, *args: Any, **kwargs: Any) -> None:
        nonlocal depth
        depth += 1
        try:
            passes(module, *args, **kwargs)
        finally:
            depth -= 1
        if depth == 0:
            take(module)

    return hooked((Internals.post_grad_passes, run_passes))
