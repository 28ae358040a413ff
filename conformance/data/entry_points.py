"""Loading the pipelines, fields and rules that other packages add through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from conformance.data.errors import InputError

T = TypeVar("T")


@cache
def _find_entries(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def extension_names(group: str) -> list[str]:
    return sorted(_find_entries(group))


def extension_module(group: str, name: str) -> str:
    return _find_entries(group)[name].module


def load_extension(group: str, name: str, kind: type[T]) -> T:
    """Import an entry point, and raise an InputError unless it is an instance of `kind`."""
    entry = _find_entries(group)[name]
    where = f"entry point {name!r} in {group} ({entry.value})"
    try:
        extension = entry.load()
    except Exception as error:
        raise InputError(f"{where} failed to import: {type(error).__name__}: {error}") from None
    if not isinstance(extension, kind):
        raise InputError(f"{where} must be a {kind.__name__}, not {type(extension).__name__}")
    return extension
