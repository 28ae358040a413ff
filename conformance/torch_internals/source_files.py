"""Telling the user's code from torch's and ours, in live stacks and in `stack_trace` strings."""

import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import torch

from conformance.data.trace import Frame

_PACKAGE = Path(__file__).parents[1]
TORCH = Path(torch.__file__).parent
_STANDARD_LIBRARY = Path(sysconfig.get_paths()["stdlib"])
# Models that ship inside those packages are still somebody's model.
_MODELS = (_PACKAGE / "shipped", TORCH / "_export" / "db" / "examples")
# torch calls through these on its way from the user's line to an op.
_TORCH_DEPENDENCIES = {"numpy", "sympy", "typing_extensions.py"}
# The toolchains that shipped known defects speak for, as they do for torch.
_TOOLCHAINS = ("torchao/", "executorch/", "onnxscript/", "onnx_ir/")
# Generated code, and the made-up frames that export gives to the nodes it adds.
_GENERATED = ("<eval_with_key>", "<string>", "<frozen ", "<torch_", "<invalid>", "torch/")
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


@cache
def is_user_file(file: str) -> bool:
    """Whether a file is a model's: not torch's, Python's or ours, and not generated."""
    path = Path(file)
    if any(map(path.is_relative_to, _MODELS)):
        return True
    if file.startswith(_GENERATED) or path.is_relative_to(_PACKAGE) or path.is_relative_to(TORCH):
        return False
    if path.is_relative_to(TORCH.parent) and _TORCH_DEPENDENCIES.intersection(path.parts):
        return False
    return not _is_standard(path)


@cache
def is_users_code(file: str) -> bool:
    """Whether the user answers for a pass in this file, even if it is an installed package's."""
    return is_user_file(file) and not portable_path(file).startswith(_TOOLCHAINS)


@cache
def portable_path(file: str) -> str:
    """Return the path that an installed package's file has on every machine. Keep any other."""
    path = Path(file)
    installed = (Path(folder) for folder in sys.path if folder.endswith("-packages"))
    root = next(filter(path.is_relative_to, [TORCH.parent, *installed]), None)
    return path.relative_to(root).as_posix() if root else file


def _is_standard(path: Path) -> bool:
    return path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts


@cache
def frame_at(file: str, line: int, function: str) -> Frame:
    """Make a `Frame` with its line's text, or with its number if there is no file to read."""
    return Frame(file, line, function, linecache.getline(file, line).strip() or f"line {line}")


def implements_ops(file: str, function: str) -> bool:
    """Whether a frame is a tensor subclass's dispatch, which like a kernel is no op's source."""
    return function.endswith(("__torch_dispatch__", "__torch_function__")) and is_user_file(file)


@cache
def user_frames(stack_trace: str) -> tuple[Frame, ...]:
    """Parse a `stack_trace`, and return the user's frames, outermost first."""
    frames = []
    for file, line, function in _FRAME.findall(stack_trace):
        if implements_ops(file, function):
            break
        if is_user_file(file):
            frames.append(frame_at(file, int(line), function))
    return tuple(frames)


def raised_by_harness(error: BaseException, outside: Iterable[Callable[..., object]]) -> bool:
    """Whether a line of ours raised it, in a call that went through none of these functions."""
    passed = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    files = [Path(code.co_filename) for code in passed]
    innermost = next(file for file in reversed(files) if not _is_standard(file))
    is_ours = innermost.is_relative_to(_PACKAGE) and not is_user_file(str(innermost))
    return is_ours and not any(function.__code__ in passed for function in outside)


def describe_exception(error: BaseException) -> str:
    """Describe an error, with the innermost line of the user's code that it passed through."""
    where = ""
    link = error.__traceback__
    while link is not None:
        file = link.tb_frame.f_code.co_filename
        if is_user_file(file):
            where = f"\n  at {file}:{link.tb_lineno}: {frame_at(file, link.tb_lineno, '').text}"
        link = link.tb_next
    return f"{type(error).__name__}: {error}{where}"
