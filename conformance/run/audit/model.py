"""The model of an audit, or the exported program in its place, and the `Case` made from it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.data.case import Case
from conformance.data.errors import InputError
from conformance.data.pipelines import (
    BACKEND_PREFIX,
    EXPORTED_PROGRAM,
    FLOW_PREFIX,
    check_pipeline_name,
    selected_pipelines,
)
from conformance.run.audit.named_function import NamedFunction, load_function

if TYPE_CHECKING:
    from conformance.eager.shared_state import SavedState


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
        more_inputs = map(_input_factory, self.options.get("more_inputs", ()))
        return Case(
            model=factories.model,
            inputs=lambda *_mesh: factories.args,
            kwargs=lambda *_mesh: factories.kwargs,
            pipelines=self.pipelines,
            label_modules=True,
            shared=lambda: factories.saved.objects if factories.saved else (),
            **{**self.options, **functions, "more_inputs": list(more_inputs)},
        )


def _loaded(given: Any) -> Any:
    """Replace each `NamedFunction` in a value, list or dict by the function that it names.

    A culprit is found from a function's code, which the name does not have.
    """
    if isinstance(given, Mapping):
        return {key: _loaded(value) for key, value in given.items()}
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


class _Factories:
    """Splits one function that returns `(model, args, kwargs)` into a case's three factories.

    A case is asked for its model first, and then gets the arguments that were made with it. The
    model is used as it is. What the function returns again at each call is reset before that call.
    """

    def __init__(self, audited: AuditedModel) -> None:
        self._audited = audited
        self.saved: SavedState | None = None
        self.args: Any = ()
        self.kwargs: Any = {}

    def model(self, *mesh: object) -> Any:
        if self.saved is None:
            self.saved = self._save_shared(mesh)
        self.saved.reset()
        model, self.args, self.kwargs = self._make_parts(mesh)
        return model

    def _make_parts(self, mesh: tuple[object, ...]) -> tuple[Any, ...]:
        from conformance.eager.shared_state import reachable

        model, *arguments = _make(self._audited, mesh)
        if hasattr(model, "named_modules"):
            model.zero_grad()
        # The copy of a sharded argument would lose its process groups.
        return model, *(arguments if mesh else _own_arguments(arguments, reachable(model)))

    def _save_shared(self, mesh: tuple[object, ...]) -> "SavedState":
        """Call the function twice, and save the state of the objects that both calls return."""
        import torch

        from conformance.eager.instance import preserving_rng_state
        from conformance.eager.shared_state import SavedState, reachable, save_for_reuse

        with preserving_rng_state():
            first, second = (reachable(self._make_parts(mesh)) for _ in range(2))
        shared = [value for key, value in second.items() if key in first]
        has_state = any(isinstance(value, torch.Tensor | torch.nn.Module) for value in shared)
        return save_for_reuse(shared) if has_state else SavedState()


def _own_arguments(arguments: Any, keep: Mapping[int, Any] | None = None) -> Any:
    """Copy arguments, since a backward frees the history of one and a write changes it for good."""
    from conformance.eager.copying import deep_copy

    try:
        return deep_copy(arguments, keep)
    except MemoryError:
        raise
    except Exception:
        return arguments  # such as a lock


def _input_factory(inputs: Any) -> Callable[..., Any]:
    return inputs if callable(inputs) else lambda *_mesh: _own_arguments(inputs)


def _make(audited: AuditedModel, mesh: tuple[object, ...]) -> tuple[Any, Any, Any]:
    """Call the user's function, and return its model, without `torch.compile`, and arguments."""
    from conformance.torch_internals.precompiled import unwrapped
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
    return unwrapped(model), args, dict(kwargs)


def _shape_of(value: object) -> str:
    if type(value) is tuple:
        return f"({', '.join(type(item).__name__ for item in value)})"
    return type(value).__name__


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
