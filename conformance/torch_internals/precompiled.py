"""Taking `torch.compile` off a model, as eager's truth needs the model itself, and noting how and
where it was on.
"""

import inspect
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import torch

from conformance.torch_internals.names import internals

_NOTE = "_conformance_compiled"  # the attribute of a module or function that holds its `Compiled`


@dataclass(frozen=True, eq=False)
class Compiled:
    """How the user has compiled a model or a part of it."""

    backend: Any  # as Dynamo calls it, with its options
    dynamic: bool | None

    @property
    def is_inductor(self) -> bool:
        return isinstance(self.backend, internals.InductorBackend)

    @property
    def options(self) -> dict[str, Any]:
        """Inductor's settings, from `options` and `mode`."""
        return dict(self.backend.config) if self.is_inductor else {}

    @property
    def function(self) -> Any:
        return (
            self.backend.compiler_fn
            if type(self.backend) is internals.OtherBackend
            else self.backend
        )

    @property
    def name(self) -> str:
        named = getattr(self.backend, "compiler_name", None)
        return str(named or getattr(self.backend, "__name__", type(self.backend).__name__))

    def __deepcopy__(self, _memo: object) -> "Compiled":
        return self


def compiled_with(callback: Any) -> Compiled:
    """Read the backend out of the wrappers that Dynamo puts around it."""
    while (inner := getattr(callback, "_torchdynamo_orig_backend", None)) is not None:
        callback = inner
    return Compiled(callback, getattr(callback, "dynamic", None))


def compiled_parts(model: Any) -> dict[str, Compiled]:
    """Return the outermost parts of an unwrapped model that were compiled, by their paths."""
    if own := getattr(model, "__dict__", {}).get(_NOTE):
        return {"": own}
    children = model.named_children() if isinstance(model, torch.nn.Module) else ()
    return {
        f"{name}.{path}".rstrip("."): compiled
        for name, child in children
        for path, compiled in compiled_parts(child).items()
    }


def inside(value: Any) -> Any:
    """Return what `torch.compile` was given, if it returned this value, and else the value."""
    # `torch.compiler.disable` uses the same wrappers, and is part of the model.
    if isinstance(value, internals.OptimizedModule) and not isinstance(
        value.dynamo_ctx, internals.DisableContext
    ):
        return inside(internals.original_module(value))
    if isinstance(value, FunctionType) and not getattr(value, "_torchdynamo_disable", False):
        plain = internals.innermost_fn(value)
        # A function of torch's own, such as a layer's `forward`, is wrapped once more.
        is_inlined = getattr(plain, "__globals__", None) is vars(internals.dynamo_wrappers)
        return plain.__wrapped__ if is_inlined and plain is not value else plain
    return value


def unwrapped(model: Any) -> Any:
    """Return the model without `torch.compile`. Its submodules are unwrapped in place."""
    plain = inside(model)
    wrappers = [model] if plain is not model else []
    if isinstance(plain, torch.nn.Module):
        wrappers += _uncompile_calls(plain)
        children = internals.own_modules(plain)
        children.update({name: unwrapped(child) for name, child in children.items()})
    if wrappers and isinstance(plain, torch.nn.Module | FunctionType):
        vars(plain)[_NOTE] = compiled_with(_context_of(wrappers[0]).callback)
    return plain


def _context_of(wrapper: Any) -> Any:
    if isinstance(wrapper, internals.OptimizedModule):
        return wrapper.dynamo_ctx
    return inspect.getclosurevars(wrapper).nonlocals["self"]


def _uncompile_calls(module: torch.nn.Module) -> list[Any]:
    """Undo `module.compile()` and a compiled `module.forward`, and return their wrappers."""
    own = vars(module)
    wrappers = [*filter(None, [own.pop("_compiled_call_impl", None)])]
    forward = inside(own.get("forward"))
    if forward is not own.get("forward"):
        wrappers.append(own["forward"])
        own["forward"] = forward
        if forward == MethodType(type(module).forward, module):
            del own["forward"]
    return wrappers
