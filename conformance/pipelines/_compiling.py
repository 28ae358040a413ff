"""Running a case under `torch.compile`, once per stage, with the graphs in our hands."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from conformance.data.trace import Frame
from conformance.eager.instance import Backward, Instance, execute
from conformance.pipelines.recording.program import Program
from conformance.pipelines.recording.stages import Capture, StageRun
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import frame_at, is_user_file

Compiler = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]


class Compilation:
    """Compiles the model once with Dynamo, and runs it with each stage's version of each graph."""

    def __init__(self, capture: Capture, first_stage: str, compiler: Compiler | None) -> None:
        internals.reset_dynamo()
        self.stage: StageRun
        self._capture = capture
        self._first_stage = first_stage
        self._compiler = compiler
        self._model: Any = None
        self.had_nested_frame = False
        # Dynamo recompiles when the backend is another object, as a bound method always is.
        self._backend = lambda module, inputs: self._compile(module, inputs)

    def run(self, stage: StageRun, backward: Backward | bool = True) -> None:
        self.stage = stage
        stage.execute(self._call, backward=backward)

    def _call(self, instance: Instance) -> Any:
        case = self._capture.case
        self._model = instance.model
        _mark_dynamic(instance, case.dynamic_shapes)
        dynamic = case.dynamic or (None if case.dynamic_shapes else False)
        compiled = torch.compile(instance.model, backend=self._backend, dynamic=dynamic)
        return compiled(*instance.args, **instance.kwargs)

    def _compile(self, module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        nested = inside_submodule(self._model)
        self.had_nested_frame |= nested
        freeze = partial(Program, nested_frame=nested, callers=callers())
        versions = self._capture.versions(self._first_stage, module, freeze)
        later = None if versions.error else self._compile_further(module, inputs)

        def run(*args: Any) -> Any:
            program = versions.at(self.stage.name)
            if program is not None:
                return self.stage.run(program, args)
            assert later is not None
            return later(*args)

        return run

    def _compile_further(self, module: fx.GraphModule, inputs: list[Any]) -> Any:
        """Hand the graph to the next compiler. Its error is raised only when its stage runs."""
        if self._compiler is None:
            return None
        try:
            return self._compiler(module, inputs)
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
