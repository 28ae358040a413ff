"""Hearing when a GraphModule is first run, with no code of ours left in its later runs.

Each GraphModule has a class of its own, and every way of running it gets `forward` from there.
"""

from typing import Any

from torch import fx


class ArmedForward:
    """Stands for a class's `forward`, so that a hook on `__get__` sees it being taken."""

    def __init__(self, forward: Any) -> None:
        self.forward = forward

    def __get__(self, module: object, owner: type | None = None) -> Any:
        return self.forward.__get__(module, owner)


def arm(module: object) -> None:
    """Put an `ArmedForward` into the module's class, until `disarm` or its next `recompile`."""
    forward = vars(type(module)).get("forward") if isinstance(module, fx.GraphModule) else None
    if forward is not None and not isinstance(forward, ArmedForward):
        type(module).forward = ArmedForward(forward)  # type: ignore[attr-defined]


def disarm(module: object) -> None:
    if isinstance(armed := vars(type(module)).get("forward"), ArmedForward):
        type(module).forward = armed.forward  # type: ignore[attr-defined]
