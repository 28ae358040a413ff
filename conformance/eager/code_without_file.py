"""Models that have no file. torch leaves frames from `<string>` out of every stack trace.

Under another name it records them, and they can be judged by line number. This runs only in a
cell's own process.
"""

from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_UNNAMED, _NAMED = "<string>", "<no file>"


def name_code_without_file(model: Any) -> None:
    """Give another file name to the model's functions from `<string>`, and to their callees."""
    roots = map(type, model.modules()) if hasattr(model, "modules") else [model]
    pending = [each for root in dict.fromkeys(roots) for each in _functions(root)]
    while pending:
        function = pending.pop()
        # Those that dataclasses and namedtuples generate are nobody's source.
        if function.__code__.co_filename == _UNNAMED and not _is_generated(function):
            function.__code__ = _renamed(function.__code__)
            pending += (f for each in function.__globals__.values() for f in _functions(each))


def _is_generated(function: FunctionType) -> bool:
    return function.__name__.startswith("__") and function.__name__ != "__call__"


def _functions(value: Any) -> Iterator[FunctionType]:
    kinds = value.__mro__ if isinstance(value, type) else ()
    for each in (value, *(member for kind in kinds for member in vars(kind).values())):
        function = each.__func__ if isinstance(each, staticmethod | classmethod) else each
        if isinstance(function, FunctionType):
            yield function


def _renamed(code: CodeType) -> CodeType:
    inner = tuple(_renamed(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=_NAMED, co_consts=inner)
