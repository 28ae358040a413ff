"""A torch call as Python source that needs only torch."""

import ast
import dis
import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import resolve_name

from conformance.data.annotations import Annotation
from conformance.data.ops import short_name
from conformance.torch_internals.names import internals

_LONGEST = 200  # characters; past that, the call's result is better made at random
_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floor_divide": "//",
    "remainder": "%",
    "pow": "**",
    "matmul": "@",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_SIGNS = {"neg": "-", "bitwise_not": "~"}
_OPERATOR_OPCODES = ("BINARY_OP", "COMPARE_OP", "UNARY_")
_NAMESPACES = {
    "torch": torch,
    "torch.nn.functional": torch.nn.functional,
    "torch._C._nn": internals.nn_functions,
}


class UnspellableError(Exception):
    """A call cannot be written with torch alone, as that of a custom op or a tensor subclass."""


class Speller:
    """Writes torch calls and their arguments as source code."""

    def __init__(self, name_of: Callable[[torch.Tensor], str]) -> None:
        self._name_of = name_of

    def call(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], caller: FrameType
    ) -> str:
        """Write a call as its caller did: `x + y` and `x.add(y)` are different nodes to Dynamo."""
        name = _find_public_name(function)
        if name.startswith("torch.Tensor."):
            opcode = dis.opname[caller.f_code.co_code[caller.f_lasti]]
            method = name.removeprefix("torch.Tensor.")
            is_operator = opcode.startswith(_OPERATOR_OPCODES)
            code = self._syntax(method, args, is_operator) or (
                f"{self.value(args[0])}.{method}({self._arguments(function, args[1:], kwargs)})"
            )
        else:
            code = f"{name}({self._arguments(function, args, kwargs)})"
        if len(code) > _LONGEST:
            raise UnspellableError
        return code

    def _syntax(self, method: str, args: Sequence[Any], is_operator: bool) -> str | None:
        """Write a method as an attribute, a subscript or an operator. None for a plain call."""
        own, op = self.value(args[0]), short_name(method)
        match method.split("."):
            case [attribute, "__get__"]:
                return f"{own}.{attribute}"
            case [attribute, "__set__"]:
                return f"{own}.{attribute} = {self.value(args[1])}"
            case ["__getitem__"]:
                return f"{own}[{self._index(args[1])}]"
            case ["__setitem__"]:
                return f"{own}[{self._index(args[1])}] = {self.value(args[2])}"
        if is_operator and op in _SIGNS:
            return _SIGNS[op] + own
        if not (is_operator and len(args) == 2 and (symbol := _SYMBOLS.get(op.rstrip("_")))):
            return None
        other = self.value(args[1])
        if method.startswith("__r"):
            return f"{f'({other})' if other[0] == '-' else other} {symbol} {own}"
        in_place = "=" if op.endswith("_") else ""
        return f"{own} {symbol}{in_place} {other}"

    def _arguments(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Write the arguments, without the defaults that torch's Python functions hand on."""
        known = inspect.signature(function).parameters if inspect.isfunction(function) else {}
        named = (
            f"{name}={self.value(value)}"
            for name, value in kwargs.items()
            if name not in known or value is not known[name].default
        )
        return ", ".join([*map(self.value, args), *named])

    def _index(self, index: Any) -> str:
        if isinstance(index, slice):
            ends = (index.start, index.stop, *([] if index.step is None else [index.step]))
            return ":".join("" if end is None else self.value(end) for end in ends)
        if type(index) is tuple and index:
            return ", ".join(map(self._index, index)) + ("," if len(index) == 1 else "")
        return self.value(index)

    def value(self, value: Any) -> str:
        match value:
            case torch.Tensor():
                return self._name_of(value)
            case np.generic():
                return self.value(value.item())
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case str() | torch.device():
                return json.dumps(str(value))
            case None | torch.dtype() | torch.memory_format() | torch.layout():
                return str(value)
            case list():
                return f"[{', '.join(map(self.value, value))}]"
            case tuple():
                return f"({', '.join(map(self.value, value))}{',' if len(value) == 1 else ''})"
            case _ if type(value) in (bool, int, float, complex) or value is ...:
                return "..." if value is ... else repr(value)
        raise UnspellableError


def spell_annotation(annotation: Annotation) -> str:
    """Write the `with` expression that sets an annotation."""
    items = (f"{key!r}: {_as_literal(text)}" for key, text in annotation.items())
    return f"torch.fx.traceback.annotate({{{', '.join(items)}}})"


def spell_autocast(device: str) -> str:
    """Write the `with` expression that sets autocast as it is now."""
    if not torch.is_autocast_enabled(device):
        return f'torch.autocast("{device}", enabled=False)'
    return f'torch.autocast("{device}", dtype={torch.get_autocast_dtype(device)})'


def _as_literal(text: str) -> str:
    """Return source code for an annotation's value. An object of the user's becomes a string."""
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return repr(text)
    return text


def _find_public_name(function: Any) -> str:
    if isinstance(function, internals.OpOverload | internals.OpOverloadPacket):
        if not str(function).startswith(("aten.", "prims.")):
            raise UnspellableError
        return f"torch.ops.{function}"
    name = getattr(function, "__name__", "")
    if getattr(torch.Tensor, name, None) is function:
        return f"torch.Tensor.{name}"
    for path, namespace in _NAMESPACES.items():
        if getattr(namespace, name, None) is function:
            return f"{path}.{name}"
    if resolved := resolve_name(function):
        return str(resolved)
    raise UnspellableError
