"""Placing a finding at the model's line, where a library's decorator made its node.

A decorator that casts arguments or turns on autocast makes nodes on lines that the model's author
has never seen. A decorator in the same file as the line that calls it is the model's own.
"""

import ast
import gc
import linecache
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from conformance.data.results import Finding
from conformance.data.trace import Frame, Witness


def at_models_line(finding: Finding, witness: Witness) -> Finding:
    """Move a finding from inside a decorator to the line that called the decorated function.

    If the model's own `forward` is the decorated one, that is its `def`.
    """
    stack = finding.stack
    outside = _without_decorators(stack)
    if outside[-1:] == stack[-1:]:
        return finding
    frame = outside[-1] if outside else _first_function(witness)
    if frame is None or frame.file == stack[-1].file:
        return finding
    return replace(finding, source=frame.text, file=frame.file, line=frame.line)


def _without_decorators(stack: Sequence[Frame]) -> tuple[Frame, ...]:
    """Drop the frames of wrappers, and of the functions in their files that they call by name."""
    kept: list[Frame] = []
    dropped: Frame | None = None  # the frame before this one, if it was dropped
    for frame in stack:
        is_helper = dropped and dropped.file == frame.file and frame.function in dropped.text
        is_wrappers = any(frame.line in each for each in _wrappers(frame.file))
        dropped = frame if is_helper or is_wrappers else None
        kept += [] if dropped else [frame]
    return tuple(kept)


def _first_function(witness: Witness) -> Frame | None:
    """Return the `def` of the outermost function that ran and is no decorator's."""
    frames = (frame for step in witness.steps for frame in _without_decorators(step.frames))
    if (frame := next(frames, None)) is None:
        return None
    around = (each for each in _functions(_parsed(frame.file)) if frame.line in _lines(each))
    line = max((each.lineno for each in around if each.name == frame.function), default=frame.line)
    return replace(frame, line=line, text=linecache.getline(frame.file, line).strip() or frame.text)


@cache
def _wrappers(file: str) -> list[range]:
    """Return the lines of each function that a decorator puts in the place of another."""
    return [
        _lines(inner)
        for outer in _functions(_parsed(file))
        for inner in _functions(outer)
        if inner is not outer and _wraps(inner, outer)
    ]


def _wraps(inner: ast.FunctionDef, outer: ast.FunctionDef) -> bool:
    """Whether `inner` says that it is a wrapper, or hands any arguments on to one of `outer`'s."""
    if any("wraps(" in ast.unparse(each) for each in inner.decorator_list):
        return True
    called = {ast.unparse(each.func) for each in ast.walk(inner) if isinstance(each, ast.Call)}
    given = {each.arg for each in ast.walk(outer.args) if isinstance(each, ast.arg)}
    return bool((inner.args.vararg or inner.args.kwarg) and called & given)


@cache
def _parsed(file: str) -> ast.Module:
    # On Python 3.11.7, `ast.parse` raises if a finalizer parses too, as a traceback's printer does.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # such as a notebook's cell
        return ast.Module([], [])
    finally:
        if was_collecting:
            gc.enable()


def _functions(tree: ast.AST) -> Iterator[ast.FunctionDef]:
    return (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))


def _lines(function: ast.FunctionDef) -> range:
    return range(function.lineno, (function.end_lineno or function.lineno) + 1)
