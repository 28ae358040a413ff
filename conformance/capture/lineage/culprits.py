"""Naming the code at work, from the Python stack, past the machinery that all runs through.

A node is the user's if the user's code asked for it, whichever function of torch made it:

    the stack, outermost first                       culprit            through
    Inductor > my_pass > replace_pattern             my_pass            _replace_pattern
    Inductor > my_handler > replace_by_example       my_handler         replace_by_example
    AOTAutograd > my_decomposition > a tracer        my_decomposition   functional_call
    my_backend > Transformer > a tracer              my_backend         create_node
    my_script > export > my_forward > a tracer       _make_fx_helper    create_node

In the last row the script only starts a compiler, and the model is only traced.
"""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import dropwhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from msgspec.structs import replace

from conformance.data.trace import Culprit, Frame
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import (
    TORCH,
    frame_at,
    implements_ops,
    is_user_file,
    is_users_code,
    portable_path,
)
from conformance.torch_internals.stacks import (
    kind_of,
    registered_function,
    tracers_caller,
    walk_outwards,
)

_BYSTANDERS = ("machinery", "tracer", "generated")
# What torch offers to passes, beside the machinery of FX.
_REWRITERS = ("torch/fx/subgraph_rewriter.py", "torch/_inductor/pattern_matcher.py")


@cache
def culprit(file: str, function: str, line: int) -> Culprit:
    """Name a line of code."""
    return Culprit(portable_path(file), function, line)


def culprit_at(frame: FrameType) -> Culprit:
    code = frame.f_code
    return culprit(code.co_filename, code.co_name, frame.f_lineno)


def users_line() -> Culprit:
    """Name the innermost line of the user's code that is running."""
    frames = (f for f in walk_outwards(sys._getframe()) if is_user_file(f.f_code.co_filename))
    return next(map(culprit_at, frames), Culprit("<no file>", "", 0))


def code_of(function: Any) -> CodeType | None:
    """Return the code that a pass begins in: a function's, or the `call` of a pass object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    method = getattr(function, "call", None) or type(function).__call__
    candidates = (getattr(inspect.unwrap(entry), "__code__", None) for entry in (function, method))
    return next(filter(None, candidates), None)


def culprit_of(function: Any) -> Culprit:
    """Name a function or a pass object by its first line."""
    code = code_of(function)
    if code is None:
        return Culprit("", getattr(function, "__name__", type(function).__name__), 0)
    return culprit(code.co_filename, code.co_name, code.co_firstlineno)


def running_line(function: Any, frames: Iterable[FrameType]) -> Culprit:
    """Name the line that a function is at, or its first line if it is in none of the frames."""
    code = code_of(function)
    frame = next((frame for frame in frames if frame.f_code is code), None)
    return culprit_at(frame) if frame else culprit_of(function)


def is_users_function(function: Any) -> bool:
    code = function and code_of(function)
    return bool(code and is_users_code(code.co_filename))


@cache
def as_users(asker: Culprit, maker: Culprit | None = None) -> Culprit:
    """Mark code as the user's. If it had another function do the work, that is its `through`."""
    through = maker.name if maker and maker.name != asker.name else None
    return replace(asker, is_users=True, through=through)


def editor_at(frame: FrameType) -> Culprit:
    """Name code that edits a graph itself. It is the user's if its file is."""
    found = culprit_at(frame)
    return as_users(found) if is_users_code(frame.f_code.co_filename) else found


def deciding_caller(maker: FrameType) -> Culprit:
    """Name the code that has a node made. For a tracer's `create_node`, that is one of its callers.

    So the ops of a model are put down to the capture, and those of a subgraph to the op that
    traces it.
    """
    own = editor_at(maker)
    if own.function != "create_node":
        return own
    frame = tracers_caller(maker)
    return with_helper(culprit_at(frame), own.name) if frame else own


@cache
def with_helper(caller: Culprit, helper: str) -> Culprit:
    return replace(caller, through=helper)


def users_callback(frames: Sequence[FrameType]) -> Culprit | None:
    """Name the user's pass, pattern or decomposition that torch is running, if there is one.

    The frames are a stack, innermost first.
    """
    callers, finders = _callers_of_callbacks(), _callback_finders()
    called: FrameType | None = None  # the user's function that the next frame of torch's called
    own: list[FrameType] = []
    for frame in frames:
        code = frame.f_code
        if is_users_code(code.co_filename):
            called = None if implements_ops(code.co_filename, code.co_name) else frame
            own.append(frame)
        elif called and id(code) in callers:
            return culprit_at(called)
        elif id(code) in finders:
            if function := finders[id(code)](frame, own):
                return running_line(function, own)
        elif called and kind_of(code.co_filename, code.co_qualname) not in ("machinery", "tracer"):
            called = None
    return None


@cache
def _callers_of_callbacks() -> set[int]:
    """Return the ids of torch's code that calls nothing of the user's but a pass or the like."""
    passes = internals.running_pass, internals.running_module_pass
    return {id(caller.code) for caller in (*passes, internals.running_decomposition)}


@cache
def _callback_finders() -> dict[int, Callable[[FrameType, list[FrameType]], Any]]:
    """By the id of torch's code, how to find the user's function that a frame of it holds."""
    return {
        id(internals.running_pattern.code): _find_pattern,
        id(internals.composite_decompositions.code): _find_decomposition,
    }


def _find_pattern(frame: FrameType, _own: list[FrameType]) -> Any:
    """Return the user's pattern that is being applied. It need not be on the stack any more."""
    entry = internals.running_pattern.read(frame)
    functions = (
        getattr(entry, "handler", None),
        registered_function(entry, "replace_fn"),
        registered_function(entry, "search_fn"),
    )
    return next(filter(is_users_function, functions), None)


def _find_decomposition(frame: FrameType, own: list[FrameType]) -> Any:
    """Return the user's decomposition of a composite op, if one is running.

    Export registers it as the op's kernel, so only the table tells it from a custom op's own code.
    """
    running = {user.f_code for user in own}
    table = internals.composite_decompositions.read(frame) if running else {}
    return next((function for function in table.values() if code_of(function) in running), None)


def users_caller(frames: Sequence[FrameType]) -> Culprit | None:
    """Name the user's code that edits a graph with torch's tools, as a backend or a flow may.

    Nothing counts that a compiler does for that code, or that a tracer records of it.
    """
    for index, frame in enumerate(frames):
        file, function = frame.f_code.co_filename, frame.f_code.co_qualname
        if is_users_code(file):
            is_traced = any(outer.f_code.co_qualname == "Tracer.trace" for outer in frames[index:])
            return None if is_traced else culprit_at(frame)
        is_tool = kind_of(file, function) in _BYSTANDERS or portable_path(file) in _REWRITERS
        if not is_tool or function == "Tracer.trace" or file.endswith("proxy_tensor.py"):
            return None
    return None


def with_owner(found: Culprit, innermost: FrameType) -> Culprit:
    """Return the user's code on whose word `found` works, or else `found` itself."""
    if found.is_users:
        return found
    frames = list(walk_outwards(innermost))
    asker = users_callback(frames) or users_caller(frames)
    return as_users(asker, found) if asker else found


def own_line(error: BaseException, function: Any) -> Frame | None:
    """Return the innermost line of a user's pass or flow that an error has come through.

    That is outside any installed package, unless the function itself is in one.
    """
    passed: list[tuple[FrameType, int]] = []
    link: BaseException | None = error
    while link is not None:
        passed += traceback.walk_tb(link.__traceback__)
        link = link.__cause__
    begun = dropwhile(lambda step: step[0].f_code is not code_of(function), passed)
    lines = [
        frame_at(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in begun
    ]
    own = [at for at in lines if is_user_file(at.file) and portable_path(at.file) == at.file]
    return own[-1] if own else next(iter(lines), None)


def culprit_of_error(error: BaseException) -> Culprit | None:
    """Name the code that first raised an error, which compilers may have caught and wrapped.

    If that is a model's line, `through` is the function of torch's that was running the model.
    """
    inner = getattr(error, "inner_exception", None) or error.__cause__
    if isinstance(inner, BaseException) and (found := culprit_of_error(inner)):
        return found
    lines = dict(traceback.walk_tb(error.__traceback__))
    frames = list(reversed(lines))
    kinds = {frame: kind_of(frame.f_code.co_filename, frame.f_code.co_qualname) for frame in frames}
    deciding = [frame for frame in frames if kinds[frame] not in _BYSTANDERS]
    in_torch = [frame for frame in frames if Path(frame.f_code.co_filename).is_relative_to(TORCH)]
    if not (deciding or in_torch):
        return None
    raiser = (deciding or in_torch)[0]
    found = culprit(raiser.f_code.co_filename, raiser.f_code.co_name, lines[raiser])
    is_own = is_users_code(raiser.f_code.co_filename)
    if asker := users_callback(frames):
        return as_users(found) if is_own else as_users(asker, found)
    runner = next((frame for frame in deciding if kinds[frame] == "compiler"), None)
    return with_helper(found, culprit_at(runner).name) if is_own and runner else found
