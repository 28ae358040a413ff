"""The node that reads an inner tensor of a weight's subclass has the module that it serves."""

import torch
from _wrapped import Project, Wrapped

from conformance import Case


class Unwraps(Wrapped):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.nn.functional.linear:
            return args[0] @ args[1].payload.t()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


case = Case(
    model=lambda: torch.nn.Sequential(Project(Unwraps)),
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "export_nonstrict"],
    stop_after=["captured"],
)
