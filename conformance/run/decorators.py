"""Placing a finding at the model's line, where a library's decorator made its node.

A decorator that casts arguments or turns on autocast makes nodes on lines that the model's author
has never seen. A decorator in the same file as the line that calls it is the model's own.
"""

import inspect
import linecache
from collections.abc import Iterator, Sequence
from functools import cache
from types import CodeType

from msgspec.structs import replace

from conformance.data.results import Finding
from conformance.data.trace import Frame, Witness


def at_models_line(finding: Finding, witness: Witness) -> Finding:
    """Move a finding from inside a decorator to the line that called the decorated function.

    If the model's own `forward` is the decorated one, that is its `def`.
    """
    outside = _drop_decorators(finding.stack)
    if outside[-1:] == finding.stack[-1:]:
        return finding
    frame = outside[-1] if outside else _find_first_def(witness)
    if frame is None or frame.file == finding.stack[-1].file:
        return finding
    return replace(finding, source=frame.text, file=frame.file, line=frame.line)


def _drop_decorators(stack: Sequence[Frame]) -> tuple[Frame, ...]:
    """Drop the frames of wrappers, and of the functions in their files that they call by name."""
    kept: list[Frame] = []
    dropped: Frame | None = None  # the frame before this one, if it was dropped
    for frame in stack:
        is_helper = dropped and dropped.file == frame.file and frame.function in dropped.text
        dropped = frame if is_helper or frame.line in _wrapper_lines(frame.file) else None
        kept += [] if dropped else [frame]
    return tuple(kept)


def _find_first_def(witness: Witness) -> Frame | None:
    """Return the `def` of the outermost function that ran and is no decorator's."""
    frames = (frame for step in witness.steps for frame in _drop_decorators(step.frames))
    if (frame := next(frames, None)) is None:
        return None
    for line in range(frame.line, 0, -1):
        text = linecache.getline(frame.file, line).strip()
        if text.startswith(f"def {frame.function}("):
            return replace(frame, line=line, text=text)
    return frame


@cache
def _wrapper_lines(file: str) -> frozenset[int]:
    try:
        module = compile("".join(linecache.getlines(file)), file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # such as a notebook's cell
        return frozenset()
    return frozenset(_find_wrapper_lines(module))


def _find_wrapper_lines(outer: CodeType, in_wrapper: bool = False) -> Iterator[int]:
    """Yield the lines of each function that a decorator puts in the place of another.

    Such a function closes over a parameter of the decorator, and either takes any arguments or
    is under `functools.wraps`.
    """
    if in_wrapper:
        yield from (line for _, _, line in outer.co_lines() if line)
    for inner in filter(inspect.iscode, outer.co_consts):
        closes_over = set(inner.co_freevars) & set(inspect.getargs(outer).args)
        takes_any = inner.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        is_wrapper = bool(closes_over and (takes_any or "wraps" in outer.co_names))
        yield from _find_wrapper_lines(inner, in_wrapper or is_wrapper)
