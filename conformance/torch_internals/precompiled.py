"""Taking `torch.compile` off a model: eager's truth needs the model itself."""

from types import FunctionType, MethodType
from typing import Any

import torch

from conformance.basics.notes import notify
from conformance.data.messages import Remark
from conformance.torch_internals.names import internals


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


def unwrapped(model: Any, path: str = "") -> Any:
    """Return the model without `torch.compile`. Its submodules are unwrapped in place."""
    plain = inside(model)
    was_compiled = plain is not model
    if isinstance(plain, torch.nn.Module):
        was_compiled |= _uncompile_calls(plain)
        for name, child in list(internals.own_modules(plain).items()):
            if (own := unwrapped(child, f"{path}.{name}".lstrip("."))) is not child:
                internals.own_modules(plain)[name] = own
    if was_compiled:
        what = f"the submodule {path}" if path else "the model"
        notify(Remark(f"{what} was already compiled, and is audited without its torch.compile"))
    return plain


def _uncompile_calls(module: torch.nn.Module) -> bool:
    """Undo `module.compile()` and `module.forward = torch.compile(module.forward)`."""
    own = vars(module)
    was_compiled = own.pop("_compiled_call_impl", None) is not None
    forward = inside(own.get("forward"))
    if forward is own.get("forward"):
        return was_compiled
    own["forward"] = forward
    if forward == MethodType(type(module).forward, module):
        del own["forward"]
    return True
