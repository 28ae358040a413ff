"""A model and its inputs in the form that export and AOTAutograd take: a module, and flat lists."""

import inspect
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec

from conformance.eager.instance import Instance
from conformance.torch_internals.names import internals


class FunctionModule(torch.nn.Module):
    """A function as a module."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_module(model: Any) -> torch.nn.Module:
    return model if isinstance(model, torch.nn.Module) else FunctionModule(model)


def leaves_of(instance: Instance) -> list[Any]:
    """Return the instance's arguments as an exported graph takes them."""
    return list(internals.tree_leaves((instance.args, instance.kwargs)))


def lifted_input(exported: ExportedProgram, spec: InputSpec) -> Any:
    """Return the program's own value for an input that is a weight, a constant or a token."""
    if spec.kind == InputKind.TOKEN:
        return torch.tensor([])
    holder = exported.state_dict if spec.target in exported.state_dict else exported.constants
    return holder[spec.target]


def module_dynamic_shapes(instance: Instance, shapes: Any) -> Any:
    """Rewrite `dynamic_shapes` for `FunctionModule`'s signature, if the model is a function."""
    if shapes is None or isinstance(instance.model, torch.nn.Module):
        return shapes
    count = len(instance.args)
    if isinstance(shapes, dict):
        names = list(inspect.signature(instance.model).parameters)[:count]
        shapes = [shapes.get(name) for name in [*names, *instance.kwargs]]
    wrapped = {
        "args": tuple(shapes[:count]),
        "kwargs": dict(zip(instance.kwargs, shapes[count:], strict=False)),
    }
    return {name: value for name, value in wrapped.items() if value}
