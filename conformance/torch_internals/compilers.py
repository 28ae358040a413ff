"""Taking a graph from Inductor, and handing a compiled one back to AOTAutograd."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import fx

from conformance.torch_internals.entries import Name
from conformance.torch_internals.hooks import Hook, hooked
from conformance.torch_internals.names import Internals

Boxed = Callable[[list[Any]], Any]


def boxed(function: Boxed) -> Boxed:
    """Mark a function so that AOTAutograd passes it a graph's arguments as one list."""

    def call(args: list[Any]) -> Any:
        return function(args)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def cache_hooks() -> Iterator[Hook]:
    """Yield hooks that make a compilation miss in the graph caches, as a hit skips every pass.

    The caches stay on, so that its result can be saved. Loading what was saved still finds it.
    """

    def miss(lookup: Name, result: object, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with hooked((lookup, lambda *_args, **_kwargs: result)):
            return function(*args, **kwargs)

    yield Internals.load_from_aot_cache, partial(miss, Internals.look_up_aot_cache, None)
    yield Internals.lower, partial(miss, Internals.look_up_graph_cache, (None, {}))


def after_post_grad_passes(
    take: Callable[[fx.GraphModule], object],
) -> AbstractContextManager[None]:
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
