"""The names by which we call torch's ops and functions."""

from typing import Any

from conformance.data.plain import without_addresses
from conformance.torch_internals.names import internals

_PUBLIC_MODULES = {
    "_operator": "operator",
    "torch._C._nn": "torch.nn.functional",
    "torch._C._linalg": "torch.linalg",
    "torch._C._special": "torch.special",
    "torch._C._fft": "torch.fft",
}


def function_name(target: Any) -> str:
    """Name a function or an op, as in `torch.add`, `operator.add` or `aten.add.Tensor`."""
    if isinstance(target, internals.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, internals.OpOverload | internals.OpOverloadPacket):
        # Not cached: export copies the op in each node's meta, and all copies have one hash.
        return str(target)
    name = getattr(target, "__name__", type(target).__name__)
    module = getattr(target, "__module__", None) or "torch"
    module = _PUBLIC_MODULES.get(module, module)
    if module in ("operator", "builtins", "math", *_PUBLIC_MODULES.values()):
        return f"{module}.{name}"
    return f"torch.{name}" if module.startswith("torch") else name


def target_text(target: Any) -> str:
    """Return `str(target)` without addresses."""
    return without_addresses(str(target))


def op_text(claim: Any) -> str:
    """Name an op. Anything else, even an op's name, is shown so that it cannot pass for one."""
    is_op = isinstance(claim, internals.OpOverload | internals.HigherOrderOperator)
    return function_name(claim) if is_op else without_addresses(repr(claim))
