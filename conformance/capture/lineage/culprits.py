"""Naming the code at work, from the Python stack, past the machinery that all runs through."""

import functools
import inspect
import sys
import traceback
from functools import cache
from itertools import dropwhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from msgspec.structs import replace

from conformance.data.trace import Culprit, Frame
from conformance.torch_internals.source_files import TORCH, frame_at, is_user_file
from conformance.torch_internals.stacks import kind_of, tracers_caller

_BYSTANDERS = ("machinery", "tracer", "generated")


def culprit_at(frame: FrameType) -> Culprit:
    code = frame.f_code
    return culprit(code.co_filename, code.co_name, frame.f_lineno)


def deciding_caller(maker: FrameType) -> Culprit:
    """Name the code that has a node made. For a tracer's `create_node`, that is one of its callers.

    So the ops of a model are put down to the capture, and those of a subgraph to the op that
    traces it.
    """
    own = culprit_at(maker)
    if own.function != "create_node":
        return own
    frame = tracers_caller(maker)
    return _through(culprit_at(frame), own.name) if frame else own


@cache
def _through(caller: Culprit, helper: str) -> Culprit:
    return replace(caller, through=helper)


@cache
def culprit(file: str, function: str, line: int) -> Culprit:
    """Name a line of code.

    An installed package's file goes by its path in the package, which every machine shares.
    """
    path = Path(file)
    installed = (Path(each) for each in sys.path if each.endswith("-packages"))
    root = next(filter(path.is_relative_to, [TORCH.parent, *installed]), None)
    return Culprit(path.relative_to(root).as_posix() if root else file, function, line)


def code_of(function: Any) -> CodeType | None:
    """Return the code that a pass begins in: a function's, or the `call` of a pass object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    method = getattr(function, "call", None) or type(function).__call__
    candidates = (getattr(inspect.unwrap(each), "__code__", None) for each in (function, method))
    return next(filter(None, candidates), None)


def culprit_of(function: Any) -> Culprit:
    """Name a function or a pass object by its first line."""
    code = code_of(function)
    if code is None:
        return Culprit("", getattr(function, "__name__", type(function).__name__), 0)
    return culprit(code.co_filename, code.co_name, code.co_firstlineno)


def own_line(error: BaseException, function: Any) -> Frame | None:
    """Return the innermost line of a user's pass or flow that an error has come through.

    That is outside any installed package, unless the function itself is in one.
    """
    passed: list[tuple[FrameType, int]] = []
    link: BaseException | None = error
    while link is not None:
        passed += traceback.walk_tb(link.__traceback__)
        link = link.__cause__
    begun = dropwhile(lambda each: each[0].f_code is not code_of(function), passed)
    lines = [
        frame_at(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in begun
    ]
    own = [e for e in lines if is_user_file(e.file) and culprit(e.file, "", 0).file == e.file]
    return own[-1] if own else next(iter(lines), None)


def culprit_of_error(error: BaseException) -> Culprit | None:
    """Name the code that first raised an error, which compilers may have caught and wrapped."""
    inner = getattr(error, "inner_exception", None) or error.__cause__
    if isinstance(inner, BaseException) and (found := culprit_of_error(inner)):
        return found
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    deciding = [e for e in lines if kind_of(e[0].co_filename, e[0].co_qualname) not in _BYSTANDERS]
    in_torch = [each for each in lines if Path(each[0].co_filename).is_relative_to(TORCH)]
    if not (deciding or in_torch):
        return None
    code, line = (deciding or in_torch)[-1]
    return culprit(code.co_filename, code.co_name, line)
