"""A synthetic annotation around each submodule call, so that any model exercises annotations."""

import functools
from types import MethodType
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
            # Not a pair of hooks: Dynamo needs a context to begin and end in one function.
            module.forward = _annotated(module, path)


def _annotated(module: torch.nn.Module, path: str) -> MethodType:
    own = module.forward
    # Unbound: Dynamo names a module by the way it reached it, which would be through this closure.
    is_method = getattr(own, "__self__", None) is module
    original = own.__func__ if is_method else lambda _self, *args, **kwargs: own(*args, **kwargs)

    def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        with fx_traceback.annotate({KEY: path}):
            return original(self, *args, **kwargs)

    # Some models read the signature of their submodules' `forward`.
    functools.update_wrapper(forward, original, assigned=(), updated=())
    return MethodType(forward, module)
