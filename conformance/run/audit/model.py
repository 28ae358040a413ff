"""The model of an audit, or the exported program in its place, and the `Case` made from it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.data.case import Case
from conformance.data.errors import InputError
from conformance.data.pipelines import (
    BACKEND_PREFIX,
    EXPORTED_PROGRAM,
    FLOW_PREFIX,
    check_pipeline_name,
    selected_pipelines,
)
from conformance.run.loading import NamedFunction, load_function


@dataclass(frozen=True)
class AuditedModel:
    """A function that builds a model, with the pipelines and options to audit it under."""

    name: str
    make: Callable[..., object]  # returns (model, args) or (model, args, kwargs)
    pipelines: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)  # other fields of `Case`

    def case(self) -> Case:
        from conformance.run.audit.builder import Builder, as_factory  # which imports torch

        builder = Builder(self.name, self.make)
        named = {"flows", "backends", "passes"} & self.options.keys()
        functions = {name: _load_named(self.options[name]) for name in named}
        more_inputs = map(as_factory, self.options.get("more_inputs", ()))
        return Case(
            model=builder.build_model,
            inputs=lambda *_mesh: builder.args,
            kwargs=lambda *_mesh: builder.kwargs,
            pipelines=self.pipelines,
            label_modules=True,
            shared=builder.list_shared,
            **{**self.options, **functions, "more_inputs": list(more_inputs)},
        )


def _load_named(given: Any) -> Any:
    """Replace each `NamedFunction` in a value, list or dict by the function that it names.

    A culprit is found from a function's code, which the name does not have.
    """
    if isinstance(given, Mapping):
        return {key: _load_named(value) for key, value in given.items()}
    if isinstance(given, list | tuple):
        return [*map(_load_named, given)]
    return load_function(given.text) if isinstance(given, NamedFunction) else given


def audited_model(
    name: str,
    make: Callable[..., object],
    pipelines: Sequence[str],
    backends: Sequence[str | Callable[..., object]],
    options: Mapping[str, Any],
) -> AuditedModel:
    """Choose the pipelines for a model or an exported program, and bundle them with it."""
    functions = [backend for backend in backends if not isinstance(backend, str)]
    chosen = chosen_pipelines(pipelines, backends, options.get("flows", ()))
    fields = {**options, "backends": functions}
    if isinstance(make, NamedFunction) and is_program(make.text):
        make = Exported(make.text)
    if not isinstance(make, Exported):
        return AuditedModel(name, make, chosen, fields)
    if not (pipelines or backends or options.get("flows")):
        chosen = (EXPORTED_PROGRAM,)
    for pipeline in chosen:
        if pipeline != EXPORTED_PROGRAM and not pipeline.startswith(FLOW_PREFIX):
            raise InputError(
                f"{pipeline} needs the model itself; an exported program goes through "
                f"{EXPORTED_PROGRAM}, or through a flow"
            )
    return AuditedModel(name, make, chosen, {**fields, "program": make.program, "inference": True})


def chosen_pipelines(
    pipelines: Sequence[str], backends: Sequence[object], flows: Sequence[object] = ()
) -> tuple[str, ...]:
    """Return the named pipelines and one for each backend and flow, or else the defaults."""
    for name in pipelines:
        check_pipeline_name(name)
    named = [*pipelines, *(BACKEND_PREFIX + name for name in backends if isinstance(name, str))]
    functions = [backend for backend in backends if not isinstance(backend, str)]
    return selected_pipelines(named or None, flows, functions)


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
        from conformance.capture.saved_program import as_model

        return as_model(self.program(), self.args, self.kwargs)

    def program(self) -> Any:
        """Return a copy of the `ExportedProgram`, loading it first if it is in a file."""
        from conformance.capture.saved_program import load_program, own_copy

        is_file = isinstance(self.source, str | Path)
        return own_copy(load_program(Path(self.source)) if is_file else self.source)
