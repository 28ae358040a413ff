"""One vocabulary for ops, which Dynamo names as Python calls and export as ATen overloads."""

from functools import cache
from typing import Any

_PYTHON_NAMESPACES = ("operator.", "torch.", "Tensor.", "builtins.", "math.", "module.")

_ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "div",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_SPELLINGS = {
    **_ARITHMETIC,
    **{f"r{name}": plain for name, plain in _ARITHMETIC.items()},
    **{f"i{name}": f"{plain}_" for name, plain in _ARITHMETIC.items()},
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "invert": "bitwise_not",
    "pos": "positive",
}

# Ops that compilers exchange for one another without changing what is computed.
_FAMILIES = {
    name: family[0]
    for family in (
        ("view", "unsafe_view", "reshape", "reshape_alias", "squeeze", "unsqueeze"),
        ("permute", "t", "transpose"),
        ("alias", "detach"),
        ("to_copy", "convert_element_type"),
        ("split", "split_with_sizes"),
        ("full", "zeros", "ones", "full_like", "zeros_like", "ones_like", "scalar_tensor"),
    )
    for name in family
}


@cache
def short_name(op: str) -> str:
    """Return an op's bare name: `add` for `aten.add.Tensor`, `torch.add` and `Tensor.__radd__`."""
    parts = op.split(".")
    name = parts[-1] if len(parts) < 3 or op.startswith(_PYTHON_NAMESPACES) else parts[1]
    if name == "rand":  # random numbers: only `__rand__` is a reflected `and`
        return name
    if name.startswith("__") and name.endswith("__"):
        name = name[2:-2]
    return _SPELLINGS.get(name, name)


@cache
def family(op: str) -> str:
    """Return a name that an op shares with its in-place form and with the ops exchanged for it."""
    name = short_name(op).strip("_")
    return _FAMILIES.get(name, name)


def selects(pattern: str, op: str) -> bool:
    """Whether `add`, `aten.add` or `aten.add.Tensor` names this op."""
    return op == pattern or op.startswith(f"{pattern}.") or short_name(op) == pattern


@cache
def is_uninitialised(op: str) -> bool:
    """Whether it is an op like `empty`, whose result is whatever the memory held."""
    return short_name(op).startswith(("empty", "new_empty"))


@cache
def is_collective(op: str) -> bool:
    """Whether it is a collective that is safe to wait for at once.

    A send or a receive is not: it can deadlock if it is waited for before its time.
    """
    point_to_point = any(word in op for word in ("send", "recv", "p2p"))
    return op.startswith(("_c10d_functional.", "c10d.")) and not point_to_point


def is_mode_wrapper(target: str) -> bool:
    """Whether it is export's higher-order op around a `no_grad` or `autocast` block."""
    return target.startswith("wrap_with_")


def last_name(target: Any) -> str:
    """Return `Linear` or `add` for a class, function or op, or for the dotted name of one."""
    if not isinstance(target, str):
        named = getattr(target, "overloadpacket", target)
        return str(getattr(named, "__name__", type(named).__name__))
    parts = target.split(".")
    return parts[-2] if parts[0] == "OpOverload" and len(parts) > 2 else parts[-1]


def kernel_name(key: str) -> str:
    """Strip the `:number` that mappings add for each call of a kernel."""
    return key.partition(":")[0]
