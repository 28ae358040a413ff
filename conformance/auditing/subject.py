"""What is audited: a function that returns a model with its arguments, as a case."""

import copy
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.auditing.programs import Exported, is_program
from conformance.basics.errors import InputError, unknown
from conformance.execution.loading import import_file
from conformance.spec.case import Case
from conformance.spec.pipelines import (
    BACKEND_PREFIX,
    EXPORTED_PROGRAM,
    FLOW_PREFIX,
    check_pipeline_name,
    selected_pipelines,
)


@dataclass(frozen=True)
class Subject:
    name: str
    make: Callable[..., object]  # returns (model, args) or (model, args, kwargs)
    pipelines: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)  # other fields of `Case`

    def case(self) -> Case:
        latest = _Latest(self)
        named = {"flows", "backends", "passes"} & self.options.keys()
        functions = {name: _loaded(self.options[name]) for name in named}
        return Case(
            model=latest.model,
            inputs=lambda *_mesh: latest.args,
            kwargs=lambda *_mesh: latest.kwargs,
            pipelines=self.pipelines,
            label_modules=True,
            **{**self.options, **functions},
        )


def _loaded(given: Any) -> Any:
    """With the function itself for each `Target`: a culprit is that function's code."""
    if isinstance(given, Mapping):
        return {key: _loaded(each) for key, each in given.items()}
    if isinstance(given, list | tuple):
        return [*map(_loaded, given)]
    return _load(given.text) if isinstance(given, Target) else given


def subject_of(
    name: str,
    make: Callable[..., object],
    pipelines: Sequence[str],
    backends: Sequence[str | Callable[..., object]],
    options: Mapping[str, Any],
) -> Subject:
    functions = [each for each in backends if not isinstance(each, str)]
    chosen = chosen_pipelines(pipelines, backends, options.get("flows", ()))
    fields = {**options, "backends": functions}
    if isinstance(make, Target) and is_program(make.text):
        make = Exported(make.text)
    if not isinstance(make, Exported):
        return Subject(name, make, chosen, fields)
    if not (pipelines or backends or options.get("flows")):
        chosen = (EXPORTED_PROGRAM,)
    for each in chosen:
        if each != EXPORTED_PROGRAM and not each.startswith(FLOW_PREFIX):
            raise InputError(
                f"{each} needs the model itself; an exported program goes through "
                f"{EXPORTED_PROGRAM}, or through a flow"
            )
    return Subject(name, make, chosen, {**fields, "program": make.program, "inference": True})


def chosen_pipelines(
    pipelines: Sequence[str], backends: Sequence[object], flows: Sequence[object] = ()
) -> tuple[str, ...]:
    for name in pipelines:
        check_pipeline_name(name)
    named = [*pipelines, *(BACKEND_PREFIX + each for each in backends if isinstance(each, str))]
    functions = [each for each in backends if not isinstance(each, str)]
    return selected_pipelines(named or None, flows, functions)


class _Latest:
    """A case is asked for its model first, and then for the arguments that were made with it."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.args: Any = ()
        self.kwargs: Any = {}

    def model(self, *mesh: object) -> Any:
        from conformance.torch_internals.precompiled import unwrapped

        made, args, kwargs = _make(self._subject, mesh)
        parts = (unwrapped(made), args, kwargs)
        # A sharded model is built anew for each mesh, and a copy would lose its process groups.
        model, self.args, self.kwargs = parts if mesh else _own_copy(*parts)
        return model


def _make(subject: Subject, mesh: tuple[object, ...]) -> tuple[Any, Any, Any]:
    from conformance.torch_internals.source_files import describe_exception

    try:
        made = subject.make(*mesh)
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{subject.name} raised {describe_exception(error)}") from None
    if not (isinstance(made, tuple) and len(made) in (2, 3) and callable(made[0])):
        raise InputError(
            f"{subject.name} must return (model, args) or (model, args, kwargs), "
            f"not {_shape_of(made)}"
        )
    model, args, kwargs = made[0], made[1], made[2] if len(made) == 3 else {}
    if not isinstance(args, tuple):
        raise InputError(
            f"{subject.name}: args must be a tuple, not {_shape_of(args)}; "
            "for one argument write `(x,)`"
        )
    if not isinstance(kwargs, Mapping):
        raise InputError(f"{subject.name}: kwargs must be a dict, not {_shape_of(kwargs)}")
    return model, args, dict(kwargs)


def _shape_of(value: object) -> str:
    if type(value) is tuple:
        return f"({', '.join(type(each).__name__ for each in value)})"
    return type(value).__name__


def _own_copy(*parts: Any) -> tuple[Any, ...]:
    """The function may return the same model each time, and that one has to stay as it is."""
    try:
        return copy.deepcopy(parts)
    except MemoryError:
        raise
    except Exception:
        return parts  # such as a model under `weight_norm`, which its function has to build anew


@dataclass(frozen=True)
class Target:
    """`FILE.py:FUNCTION` or `package.module:FUNCTION`. Unlike the function, it can be pickled."""

    text: str

    def __call__(self, *arguments: object) -> object:
        return _load(self.text)(*arguments)

    @property
    def __name__(self) -> str:
        return self.text.rpartition(":")[2]


@cache
def _load(text: str) -> Callable[..., object]:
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
