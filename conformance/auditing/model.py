"""The model of an audit, or the exported program in its place, and the `Case` made from it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.auditing.named_function import NamedFunction, load_function
from conformance.basics.errors import InputError
from conformance.spec.case import Case
from conformance.spec.pipelines import (
    BACKEND_PREFIX,
    EXPORTED_PROGRAM,
    FLOW_PREFIX,
    check_pipeline_name,
    selected_pipelines,
)


@dataclass(frozen=True)
class AuditedModel:
    """A function that builds a model, with the pipelines and options to audit it under."""

    name: str
    make: Callable[..., object]  # returns (model, args) or (model, args, kwargs)
    pipelines: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)  # other fields of `Case`

    def case(self) -> Case:
        factories = _Factories(self)
        named = {"flows", "backends", "passes"} & self.options.keys()
        functions = {name: _loaded(self.options[name]) for name in named}
        return Case(
            model=factories.model,
            inputs=lambda *_mesh: factories.args,
            kwargs=lambda *_mesh: factories.kwargs,
            pipelines=self.pipelines,
            label_modules=True,
            **{**self.options, **functions},
        )


def _loaded(given: Any) -> Any:
    """Replace each `NamedFunction` in a value, list or dict by the function that it names.

    A culprit is found from a function's code, which the name does not have.
    """
    if isinstance(given, Mapping):
        return {key: _loaded(each) for key, each in given.items()}
    if isinstance(given, list | tuple):
        return [*map(_loaded, given)]
    return load_function(given.text) if isinstance(given, NamedFunction) else given


def audited_model(
    name: str,
    make: Callable[..., object],
    pipelines: Sequence[str],
    backends: Sequence[str | Callable[..., object]],
    options: Mapping[str, Any],
) -> AuditedModel:
    """Choose the pipelines for a model or an exported program, and bundle them with it."""
    functions = [each for each in backends if not isinstance(each, str)]
    chosen = chosen_pipelines(pipelines, backends, options.get("flows", ()))
    fields = {**options, "backends": functions}
    if isinstance(make, NamedFunction) and is_program(make.text):
        make = Exported(make.text)
    if not isinstance(make, Exported):
        return AuditedModel(name, make, chosen, fields)
    if not (pipelines or backends or options.get("flows")):
        chosen = (EXPORTED_PROGRAM,)
    for each in chosen:
        if each != EXPORTED_PROGRAM and not each.startswith(FLOW_PREFIX):
            raise InputError(
                f"{each} needs the model itself; an exported program goes through "
                f"{EXPORTED_PROGRAM}, or through a flow"
            )
    return AuditedModel(name, make, chosen, {**fields, "program": make.program, "inference": True})


def chosen_pipelines(
    pipelines: Sequence[str], backends: Sequence[object], flows: Sequence[object] = ()
) -> tuple[str, ...]:
    """Return the named pipelines and one for each backend and flow, or else the defaults."""
    for name in pipelines:
        check_pipeline_name(name)
    named = [*pipelines, *(BACKEND_PREFIX + each for each in backends if isinstance(each, str))]
    functions = [each for each in backends if not isinstance(each, str)]
    return selected_pipelines(named or None, flows, functions)


class _Factories:
    """Splits one function that returns `(model, args, kwargs)` into a case's three factories.

    A case is asked for its model first, and then gets the arguments that were made with it.
    """

    def __init__(self, audited: AuditedModel) -> None:
        self._audited = audited
        self.args: Any = ()
        self.kwargs: Any = {}

    def model(self, *mesh: object) -> Any:
        from conformance.torch_internals.precompiled import unwrapped

        made, args, kwargs = _make(self._audited, mesh)
        parts = (unwrapped(made), args, kwargs)
        # A sharded model is built anew for each mesh, and a copy would lose its process groups.
        model, self.args, self.kwargs = parts if mesh else _own_copy(*parts)
        return model


def _make(audited: AuditedModel, mesh: tuple[object, ...]) -> tuple[Any, Any, Any]:
    """Call the user's function, and check that it returns a model with its arguments."""
    from conformance.torch_internals.source_files import describe_exception

    try:
        made = audited.make(*mesh)
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{audited.name} raised {describe_exception(error)}") from None
    if not (isinstance(made, tuple) and len(made) in (2, 3) and callable(made[0])):
        raise InputError(
            f"{audited.name} must return (model, args) or (model, args, kwargs), "
            f"not {_shape_of(made)}"
        )
    model, args, kwargs = made[0], made[1], made[2] if len(made) == 3 else {}
    if not isinstance(args, tuple):
        raise InputError(
            f"{audited.name}: args must be a tuple, not {_shape_of(args)}; "
            "for one argument write `(x,)`"
        )
    if not isinstance(kwargs, Mapping):
        raise InputError(f"{audited.name}: kwargs must be a dict, not {_shape_of(kwargs)}")
    return model, args, dict(kwargs)


def _shape_of(value: object) -> str:
    if type(value) is tuple:
        return f"({', '.join(type(each).__name__ for each in value)})"
    return type(value).__name__


def _own_copy(*parts: Any) -> tuple[Any, ...]:
    """Deep-copy the model and its arguments, or return them as they are if that fails.

    The user's function may return the same model each time, and that one must not be changed.
    """
    from conformance.eager.copying import deep_copy

    try:
        return tuple(deep_copy(parts))
    except MemoryError:
        raise
    except Exception:
        return parts  # such as a model that holds a lock, which its function has to build anew


def is_program(model: object) -> bool:
    """Whether `model` is an `ExportedProgram` or the path of a `.pt2` file. Imports no torch."""
    if isinstance(model, str | Path):
        return Path(model).suffix == ".pt2"
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


@dataclass(frozen=True)
class Exported:
    """An exported program, as a function that returns `(model, args, kwargs)`."""

    source: Any  # a path, or the program
    args: Any = None
    kwargs: Any = None

    def __call__(self) -> object:
        from conformance.pipelines.recording.saved_program import as_model

        return as_model(self.program(), self.args, self.kwargs)

    def program(self) -> Any:
        """Return a copy of the `ExportedProgram`, loading it first if it is in a file."""
        from conformance.pipelines.recording.saved_program import load_program, own_copy

        is_file = isinstance(self.source, str | Path)
        return own_copy(load_program(Path(self.source)) if is_file else self.source)
