"""The base of all plain data, and text for Python values that is the same in every process."""

import ast
import json
import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

import msgspec

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Plain(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Frozen data that converts to JSON. It holds no torch object, and no cycle to collect."""


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def stable_repr(value: object) -> str:
    """Return a `repr` without addresses, and without hash or insertion order."""
    if isinstance(value, dict):
        items = sorted(f"{stable_repr(key)}: {stable_repr(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, set | frozenset) and value:
        return "{" + ", ".join(sorted(map(stable_repr, value))) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(stable_repr, value)) + "]"
    if type(value) is tuple:
        return "(" + ", ".join(map(stable_repr, value)) + (",)" if len(value) == 1 else ")")
    return repr(value) if isinstance(value, str) else without_addresses(repr(value))


def json_value(text: str) -> object:
    """Return the value behind a `stable_repr` if JSON holds it exactly, else the text itself."""
    try:
        value = ast.literal_eval(text)
        encoded = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, SyntaxError, TypeError):
        return text
    return value if stable_repr(json.loads(encoded)) == text else text


def plain_copy(value: object, depth: int = 8) -> Any:
    """Copy a value as data that JSON holds. Any other object is given as `<ItsClass>`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Enum):
        return value.name
    if depth and isinstance(value, dict):
        return {str(plain_copy(key, 1)): plain_copy(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple | set | frozenset):
        items = [plain_copy(item, depth - 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(items, key=repr)
        return tuple(items) if isinstance(value, tuple) else items
    return f"<{type(value).__name__}>"


def leaves(value: Any) -> Iterator[Any]:
    """Yield the items of nested lists and tuples."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value
