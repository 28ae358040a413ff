"""Running a case under `torch.compile`, once per stage, with the graphs in our hands."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from conformance.capture.program import Program
from conformance.capture.stages import Capture, StageRun
from conformance.data.plain import stable_repr
from conformance.data.trace import Frame
from conformance.eager.instance import Backward, Instance, execute
from conformance.torch_internals.names import internals
from conformance.torch_internals.precompiled import Compiled, compiled_parts
from conformance.torch_internals.source_files import frame_at, is_user_file

Compiler = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]
# It also gets how the user has compiled the part that the graph is from, if they have.
NextCompiler = Callable[[fx.GraphModule, list[Any], Compiled | None], Callable[..., Any]]


class Compilation:
    """Compiles the model once with Dynamo, and runs it with each stage's version of each graph."""

    def __init__(self, capture: Capture, first_stage: str, compiler: NextCompiler | None) -> None:
        internals.reset_dynamo()
        self.stage: StageRun
        self._capture = capture
        self._first_stage = first_stage
        self._compiler = compiler
        self._model: Any = None
        self.had_nested_frame = False
        self._backends: dict[object, Compiler] = {}  # Dynamo recompiles for another object

    def run(self, stage: StageRun, backward: Backward | bool = True) -> None:
        self.stage = stage
        stage.execute(self._call, backward=backward)

    def _call(self, instance: Instance) -> Any:
        case = self._capture.case
        self._model = instance.model
        _mark_dynamic(instance, case.dynamic_shapes)
        dynamic = case.dynamic or (None if case.dynamic_shapes else False)
        parts = compiled_parts(instance.model)
        if parts.keys() <= {""}:
            compiled = torch.compile(instance.model, **self._settings(parts.get(""), dynamic))
            return compiled(*instance.args, **instance.kwargs)
        for path, own in parts.items():
            part = instance.model.get_submodule(path)
            part.forward = torch.compile(part.forward, **self._settings(own, dynamic))
        return instance.model(*instance.args, **instance.kwargs)

    def _settings(self, own: Compiled | None, dynamic: bool | None) -> dict[str, Any]:
        """Return the arguments of `torch.compile` for a part that the user has compiled so."""

        def backend(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            return self._compile(module, inputs, own)

        alike = own and (own.name, stable_repr(own.options))
        dynamic = True if own and own.dynamic else dynamic
        return {"backend": self._backends.setdefault(alike, backend), "dynamic": dynamic}

    def _compile(
        self, module: fx.GraphModule, inputs: list[Any], own: Compiled | None
    ) -> Callable[..., Any]:
        nested = inside_submodule(self._model)
        self.had_nested_frame |= nested
        freeze = partial(Program, nested_frame=nested, callers=callers())
        versions = self._capture.versions(self._first_stage, module, freeze)
        later = None if versions.error else self._compile_further(module, inputs, own)

        def run(*args: Any) -> Any:
            program = versions.at(self.stage.name)
            if program is not None:
                return self.stage.run(program, args)
            assert later is not None
            return later(*args)

        return run

    def _compile_further(
        self, module: fx.GraphModule, inputs: list[Any], own: Compiled | None
    ) -> Any:
        """Hand the graph to the next compiler. Its error is raised only when its stage runs."""
        if self._compiler is None:
            return None
        try:
            return self._compiler(module, inputs, own)
        except internals.RestartAnalysis:
            raise
        except Exception as error:
            return partial(raise_later, error)


def raise_later(error: Exception, *_args: Any) -> Any:
    """Stand in for what failed to compile, so that the stages before it still run."""
    raise error


def inside_submodule(model: Any) -> bool:
    """Whether the frame that Dynamo is compiling runs inside a submodule of the model."""
    frame, called = sys._getframe().f_back, internals.called_module
    while frame is not None:
        if frame.f_code is called.code:
            module = called.read(frame)
            if module is not model and not isinstance(module, internals.OptimizedModule):
                return True
        frame = frame.f_back
    return False


def callers() -> tuple[Frame, ...]:
    """Return the lines of the model that have called the frame that Dynamo is compiling."""
    frames = []
    frame = sys._getframe().f_back
    while frame is not None and (code := frame.f_code) is not execute.__code__:
        if is_user_file(code.co_filename):
            frames.append(frame_at(code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    return tuple(frames)


def _mark_dynamic(instance: Instance, dynamic_shapes: Any) -> None:
    """Give Dynamo the dimensions that export's `dynamic_shapes` names."""
    if dynamic_shapes is None:
        return

    def mark(_path: Any, tensor: Any, dims: Any) -> None:
        if isinstance(tensor, torch.Tensor) and dims:
            for index, dim in dims.items() if isinstance(dims, dict) else enumerate(dims):
                if not (dim is None or isinstance(dim, int) or dim is torch.export.Dim.STATIC):
                    internals.maybe_mark_dynamic(tensor, index)

    arguments = internals.combine_args(instance.model, instance.args, instance.kwargs)
    if isinstance(dynamic_shapes, list | tuple):
        arguments = type(dynamic_shapes)(arguments.values())
    internals.map_dynamic_shapes(mark, arguments, dynamic_shapes, tree_name="inputs")
