"""The kinds of entry in the table of `names.py`: how each is read, and seen to be intact."""

import inspect
import operator
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, Self, overload

import torch
from packaging.version import Version

from conformance.data.errors import HarnessError


@dataclass
class Name:
    """Something in a module or class of torch's. It is looked up anew each time, as torch does."""

    path: str
    purpose: str
    since: str = ""  # the first release that has it, if a supported one lacks it and reads None
    trigger: Callable[[], object] | None = None  # for one that we hook: makes torch call it

    @cached_property
    def owner(self) -> Any:
        return pkgutil.resolve_name(self.path.rpartition(".")[0])

    @cached_property
    def attribute(self) -> str:
        return self.path.rpartition(".")[2]

    @overload
    def __get__(self, table: None, _type: type) -> Self: ...
    @overload
    def __get__(self, table: object, _type: type) -> Any: ...
    def __get__(self, table: object, _type: type) -> Any:
        return self if table is None else self.get()

    def get(self) -> Any:
        """Look it up. Raise a HarnessError if it is gone from a release that should have it."""
        try:
            return self._look_up()
        except (ImportError, AttributeError):
            # A source build such as 2.14.0a0 may be from before 2.14 got the name.
            if self.since and Version(torch.__version__) < Version(self.since):
                return None
        raise HarnessError(
            f"torch {torch.__version__} has no {self}, "
            f"which fx-conformance needs for {self.purpose}"
        )

    def _look_up(self) -> Any:
        return getattr(self.owner, self.attribute)

    def __str__(self) -> str:
        return self.path


@dataclass
class Shortcut(Name):
    """Something that only saves time. It reads None in a release that lacks it."""

    purpose: str = "saving time"

    def get(self) -> Any:
        try:
            return self._look_up()
        except (ImportError, AttributeError):
            return None


class Module(Name):
    """A module of torch's."""

    def _look_up(self) -> Any:
        return pkgutil.resolve_name(self.path)


class Attribute(Name):
    """An attribute of a class's instances. It reads as a function that gets it from one."""

    def _look_up(self) -> Any:
        return self._getter

    @cached_property
    def _getter(self) -> Callable[[Any], Any]:
        if not any(self.attribute in _declared_in(base) for base in self.owner.__mro__):
            raise AttributeError(self.attribute)
        return operator.attrgetter(self.attribute)


def _declared_in(kind: type) -> set[str]:
    """Return the names in a class's body and annotations, and those that its `__init__` uses."""
    code = getattr(inspect.unwrap(kind.__init__), "__code__", None)  # type: ignore[misc]
    return {*vars(kind), *inspect.get_annotations(kind), *(code.co_names if code else ())}


@dataclass(frozen=True)
class Variable:
    """What a `Local` reads as: it recognises its function's frames, and reads from them."""

    code: CodeType  # of the function that has it
    name: str

    def read(self, frame: FrameType) -> Any:
        return frame.f_locals.get(self.name)


@dataclass
class Local(Name):
    """A local variable of one of torch's functions, which we read from a frame of the stack."""

    variable: str = ""

    def _look_up(self) -> Variable:
        code = inspect.unwrap(super()._look_up()).__code__
        if self.variable not in (*code.co_varnames, *code.co_cellvars):
            raise AttributeError(self.variable)
        return Variable(code, self.variable)

    def __str__(self) -> str:
        return f"variable `{self.variable}` in {self.path}"
