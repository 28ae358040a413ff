"""Models that have no file. torch leaves frames from `<string>` out of every stack trace.

Under another name it records them, and they can be judged by line number. This runs only in a
cell's own process.
"""

from collections.abc import Iterator
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

_UNNAMED, _NAMED = "<string>", "<no file>"


def name_code_without_file(model: Any) -> None:
    """Give another file name to the model's functions from `<string>`, and to their callees."""
    roots = map(type, model.modules()) if hasattr(model, "modules") else [model]
    pending = [function for root in dict.fromkeys(roots) for function in _find_functions(root)]
    while pending:
        function = pending.pop()
        # Those that dataclasses and namedtuples generate are nobody's source.
        if function.__code__.co_filename == _UNNAMED and not _is_generated(function):
            function.__code__ = _rename(function.__code__)
            pending += chain(*map(_find_functions, function.__globals__.values()))


def _is_generated(function: FunctionType) -> bool:
    return function.__name__.startswith("__") and function.__name__ != "__call__"


def _find_functions(value: Any) -> Iterator[FunctionType]:
    kinds = value.__mro__ if isinstance(value, type) else ()
    for candidate in (value, *(member for kind in kinds for member in vars(kind).values())):
        function = (
            candidate.__func__ if isinstance(candidate, staticmethod | classmethod) else candidate
        )
        if isinstance(function, FunctionType):
            yield function


def _rename(code: CodeType) -> CodeType:
    inner = tuple(
        _rename(const) if isinstance(const, CodeType) else const for const in code.co_consts
    )
    return code.replace(co_filename=_NAMED, co_consts=inner)
