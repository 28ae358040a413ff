"""Compiling a case with a backend, and recording the graphs that the backend hands on."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from msgspec.structs import replace
from torch import fx

from conformance.capture.compiling import Compilation, Compiler
from conformance.capture.handed_graphs import AOT, Handed, HandedGraphs
from conformance.capture.lineage.culprits import culprit_of
from conformance.capture.stages import Capture, StageRun
from conformance.data.trace import Stage
from conformance.torch_internals.precompiled import Compiled


class BackendGraphs:
    """Compiles with a backend, and records a stage for each kind of graph that it hands on."""

    def __init__(self, capture: Capture, backend: Compiler) -> None:
        self.compilation = Compilation(capture, "captured", self._compile)
        self._capture = capture
        self._backend = backend
        self._handed = HandedGraphs()

    def watching(self) -> AbstractContextManager[None]:
        """Return a context to go around every run, as a backward is compiled when it is needed."""
        return self._handed.watching()

    def record(self, parent: str | None) -> str | None:
        """Record a stage for each kind of graph that there was, and return the last one's name."""
        for each in self._handed.stages():
            add = partial(self._add, each)
            parent = self._capture.record(each.name, parent, each.supplies, add) or parent
        return parent

    def with_repeats(self, compiled: list[Stage]) -> list[Stage]:
        """Mark these stages as AOTAutograd's if it ran, so that its known defects match them."""
        repeats = (AOT,) if self._handed.programs["from_aot"] else ()
        return [replace(each, repeats=repeats) for each in compiled]

    def _add(self, handed: Handed, stage: StageRun) -> None:
        for program in handed.programs:
            stage.add(program)
        stage.kernels, stage.repeats = handed.kernels, handed.repeats
        stage.culprit = culprit_of(self._backend) if handed.is_backends_own else None

    def _compile(self, module: fx.GraphModule, inputs: list[Any], own: Compiled | None) -> Any:
        self._handed.nested_frame = self.compilation.had_nested_frame
        # The model's own call of this backend comes with the model's options.
        is_own = own is not None and own.function is self._backend
        with self._handed.editors.watching():
            return (own.backend if own and is_own else self._backend)(module, inputs)
