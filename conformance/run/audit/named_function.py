"""A user's function as a command line names it, and importing it from there."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from conformance.data.errors import InputError, unknown
from conformance.run.loading import import_file


@dataclass(frozen=True)
class NamedFunction:
    """A function named as `FILE.py:FUNCTION` or `package.module:FUNCTION`.

    It is imported when it is first called. Unlike the function, the name can always be pickled.
    """

    text: str

    def __call__(self, *arguments: object) -> object:
        return load_function(self.text)(*arguments)

    @property
    def __name__(self) -> str:
        return self.text.rpartition(":")[2]


@cache
def load_function(text: str) -> Callable[..., object]:
    """Import the function that the text names, or raise an InputError that says why not."""
    where, _, name = text.rpartition(":")
    if not where or not name:
        raise InputError(f"{text}: write FILE.py:FUNCTION or package.module:FUNCTION")
    module = _import(where)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{where}: {unknown('function', name, public)}")
    function: Callable[..., object] = getattr(module, name)
    if not callable(function):
        raise InputError(f"{text} must be a function, not {type(function).__name__}")
    return function


def _import(where: str) -> ModuleType:
    from conformance.torch_internals.source_files import describe_exception

    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise InputError(f"{where}: no such file")
    # As `python -m` does, so that a project's own packages are found from its folder.
    sys.path.append(str(Path.cwd()))
    try:
        return import_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {where} raised {describe_exception(error)}") from None
