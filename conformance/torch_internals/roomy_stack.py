"""Keeping the frames of torch's deep recursions in one piece of memory.

CPython keeps its frames in chunks of 16 KiB, and unmaps a chunk as soon as it is empty. So a loop
that calls across the end of a chunk maps and unmaps one in every turn. Inductor does that half a
million times for an 8-layer encoder.
"""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def call_on_roomy_stack(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the function with a megabyte for its frames and those of all that it calls."""
    return function(*args, **kwargs)


# A chunk's size is a power of two, so this frame of just over 1 MiB leaves as much again unused.
call_on_roomy_stack.__code__ = call_on_roomy_stack.__code__.replace(co_stacksize=2**17)
