"""Runs a compiled Triton kernel's source on Triton's own interpreter, which computes with numpy.

Triton either compiles or interprets, for the life of a process. We need both, so its language is
switched to the interpreter's for one launch at a time. The interpreter also lacks a few things
that Inductor's kernels use, and those are added for as long.
"""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from tools.simulator.limits import refuse, refusing

_builder = interpreter.interpreter_builder
# It would widen each integer sum and product, for an assertion that it then leaves out.
_builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)
_Builder = type(_builder)
_cast, _binary_op, _dot = _Builder.cast_impl, _Builder.binary_op, _Builder.create_dot
_atomic = _Builder.create_atomic_rmw


def interpret(source: Any, grid: tuple[int, int, int], args: Sequence[Any]) -> None:
    """Run each program of the grid in turn. `source` is what Triton compiled the kernel from."""
    with _interpreting(), np.errstate(all="ignore"):  # a GPU overflows silently
        named = dict(zip(source.fn.arg_names, args, strict=True))
        values = {name: _argument(source.signature[name], arg) for name, arg in named.items()}
        _builder.set_grid_dim(*grid)
        for program in itertools.product(*map(range, grid)):
            _builder.set_grid_idx(*program)
            source.fn(**values)


def _argument(kind: str, value: Any) -> Any:
    """The value with the type that the kernel was compiled for, such as `*fp32` or `i64`."""
    if kind == "constexpr":
        return value if isinstance(value, tl.constexpr) else tl.constexpr(value)
    if not isinstance(kind, str) or kind.startswith("tensordesc"):
        refuse(f"a Triton kernel with an argument of type {kind}")
    dtype = tl.str_to_ty(kind, None)
    number = value.data_ptr() if dtype.is_ptr() else value
    return _tensor(np.array([number], interpreter._get_np_dtype(dtype)), dtype, is_block=False)


def _tensor(data: Any, dtype: Any, *, is_block: bool) -> Any:
    kind = tl.block_type(dtype, list(data.shape)) if is_block else dtype
    return tl.tensor(interpreter.TensorHandle(data, dtype), kind)


@contextmanager
def _interpreting() -> Iterator[None]:
    # It switches the modules of the language that the function's globals hold.
    patches = interpreter._patch_lang(_SeesTheLanguage)
    try:
        # Triton 3.6 calls `int` on an array of one element, which new releases of numpy refuse.
        patches.set_attr(tl.tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))
        patches.set_attr(JITFunction, "__call__", _call)
        patches.set_attr(interpreter.ReduceOps, "generic_reduce", _reduce_by_halves)
        patches.set_attr(_Builder, "create_atomic_rmw", _atomic_on_dense_operands)
        patches.set_attr(_Builder, "cast_impl", _cast_with_bfloat16)
        patches.set_attr(_Builder, "binary_op", _binary_op_with_bfloat16)
        patches.set_attr(_Builder, "create_dot", _dot_with_bfloat16)
        patches.set_attr(tl, "inline_asm_elementwise", _inline_assembly)
        for name, function in _libdevice().items():
            patches.set_attr(libdevice, name, function)
        yield
    finally:
        patches.restore()


class _SeesTheLanguage:
    __globals__ = {"tl": tl, "core": tl.core}  # noqa: RUF012


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a `triton.jit` function: the kernel itself, or one that it calls."""
    return _rewritten(function.fn)(*args, **kwargs)


@cache
def _rewritten(function: Callable[..., Any]) -> Any:
    return interpreter.FunctionRewriter(function).rewrite_ast()


def _reduce_by_halves(reduction: Any, operands: Sequence[Any]) -> list[Any]:
    """Combine half a block with the other half at a time. The interpreter takes each element."""
    rank = len(operands[0].shape)
    operands, axis = reduction.unravel(operands, reduction.axis)
    while operands[0].handle.data.shape[axis] > 1:  # a block's sizes are powers of two
        evens = [_every_other(operand, axis, start=0) for operand in operands]
        odds = [_every_other(operand, axis, start=1) for operand in operands]
        combined = reduction.combine_fn(*evens, *odds)
        operands = combined if isinstance(combined, tuple) else (combined,)

    def finished(data: Any) -> Any:
        if not reduction.keep_dims:
            return data.squeeze(axis)
        return data.reshape([1] * rank) if reduction.axis is None else data

    return [
        reduction.to_tensor(finished(operand.handle.data), operand.dtype) for operand in operands
    ]


def _every_other(block: Any, axis: int, start: int) -> Any:
    data = block.handle.data
    return _tensor(data.take(range(start, data.shape[axis], 2), axis), block.dtype, is_block=True)


def _atomic_on_dense_operands(
    builder: Any, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any
) -> Any:
    """Run an atomic on dense copies: the interpreter would read past a broadcast operand's end."""
    operands = (pointers, values, mask)
    dense = (interpreter.TensorHandle(operand.data.copy(), operand.dtype) for operand in operands)
    return _atomic(builder, op, *dense, *rest)


# numpy has no bfloat16, so the interpreter keeps its bits as integers and would compute with them.


def _widened(handle: Any) -> Any:
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    bits = handle.data.view(np.uint16).astype(np.uint32) << 16
    return interpreter.TensorHandle(bits.view(np.float32), tl.float32)


def _rounded_to_bfloat16(handle: Any) -> Any:
    """Round to the nearest bfloat16, and at a tie to the even one."""
    bits = handle.data.astype(np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    data = np.where(np.isnan(handle.data), 0x7FC0, rounded).astype(np.uint16)
    return interpreter.TensorHandle(data, tl.bfloat16)


def _cast_with_bfloat16(builder: Any, handle: Any, target: Any) -> Any:
    if target.scalar == tl.bfloat16:
        return _rounded_to_bfloat16(_widened(handle))
    return _cast(builder, _widened(handle), target)


def _binary_op_with_bfloat16(builder: Any, left: Any, right: Any, op: Any) -> Any:
    result = _binary_op(builder, _widened(left), _widened(right), op)
    is_narrow = left.dtype.scalar == tl.bfloat16 and result.data.dtype != bool
    return _rounded_to_bfloat16(result) if is_narrow else result


def _dot_with_bfloat16(builder: Any, left: Any, right: Any, *rest: Any) -> Any:
    return _dot(builder, _widened(left), _widened(right), *rest)


# libdevice is NVIDIA's library of mathematical functions. The interpreter's are stubs.

_AS_IN_NUMPY = (
    *("ceil", "copysign", "cos", "cosh", "exp", "exp2", "expm1", "floor", "fmod", "hypot"),
    *("isinf", "isnan", "log", "log10", "log1p", "log2", "nextafter", "signbit", "sin", "sinh"),
    *("sqrt", "tan", "tanh", "trunc"),
)
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "fma": lambda x, y, z: x * y + z,
    "nearbyint": np.rint,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "fma.rn.f32 $0, $1, $2, $3;": _LIBDEVICE["fma"],
    "rcp.approx.ftz.f32 $0, $1;": np.reciprocal,
}


def _inline_assembly(asm: str, _constraints: str, args: Sequence[Any], **_: Any) -> Any:
    if asm not in _INSTRUCTIONS:
        refuse(f"the inline assembly `{asm}`")
    return _elementwise(_INSTRUCTIONS[asm], *args)


@cache
def _libdevice() -> dict[str, Callable[..., Any]]:
    stubs = (name for name, _ in inspect.getmembers(libdevice, inspect.isfunction))
    refused = {name: refusing(f"libdevice.{name}") for name in stubs}
    return refused | {
        name: partial(_elementwise, function) for name, function in _LIBDEVICE.items()
    }


def _elementwise(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a numpy function. Its result is boolean, or has the type of the first argument."""
    tensors = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
    result = function(*(tensor.handle.data for tensor in tensors))
    dtype = tl.int1 if result.dtype == bool else tensors[0].dtype
    data = result.astype(interpreter._get_np_dtype(dtype))
    return _tensor(data, dtype, is_block=any(tensor.type.is_block() for tensor in tensors))
