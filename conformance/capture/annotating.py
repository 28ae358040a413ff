"""A synthetic annotation around each submodule call, so that any model exercises annotations."""

import functools
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

KEY = "audit_module"


def annotate_submodules(model: Any) -> None:
    """In place. A function has no submodules, and torch 2.9 has no `annotate`."""
    if not isinstance(model, torch.nn.Module) or not hasattr(fx_traceback, "annotate"):
        return
    for path, module in model.named_modules():
        if path and not isinstance(module, torch.jit.ScriptModule):
            module.__class__ = _annotating(type(module), path)


def _annotating(base: Any, path: str) -> type:
    """A subclass of the same name, for one module.

    Hooks will not do, as Dynamo needs a context to begin and end in one function. Nor will a
    `forward` on the instance, which Dynamo would write into the path of every module below it.
    """
    original = base.forward

    def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        with fx_traceback.annotate({KEY: path}):
            return original(self, *args, **kwargs)

    # Dynamo gives up on code, not on a function: one graph break must not affect every module.
    forward.__code__ = forward.__code__.replace()
    # Some models read the signature of their submodules' `forward`.
    functools.update_wrapper(forward, original, assigned=(), updated=())
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__}
    return type(base.__name__, (base,), {"forward": forward, **names})
