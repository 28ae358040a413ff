"""Compiling a case with a backend, and recording the graphs that the backend hands on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace
from torch import fx

from conformance.capture.compiling import Compilation, Compiler
from conformance.capture.following import Follower
from conformance.capture.handed_graphs import AOT, STAGES, HandedGraphs
from conformance.capture.lineage.culprits import culprit_of
from conformance.capture.lineage.observer import current
from conformance.capture.program import Program
from conformance.capture.stages import Capture
from conformance.data.trace import Stage
from conformance.judge.uses import join_uses
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals
from conformance.torch_internals.precompiled import Compiled


class BackendGraphs(Follower):
    """Compiles with a backend, and records a stage for each use of a graph that it makes."""

    def __init__(self, capture: Capture, backend: Compiler) -> None:
        super().__init__(current())
        self.compilation = Compilation(capture, "captured", self._compile)
        self._capture = capture
        self._compiler = backend
        self._uses: list[Stage] = []
        self._programs: list[Program] = []

    def add_use(self, cell: str, use: Stage, program: Program) -> None:
        self._uses.append(use)
        self._programs.append(program)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Go around every run, as a backward is compiled when it is needed."""
        hooks = (*self.hooks(), *HandedGraphs(self).hooks(), (Internals.run_node, self.interpret))
        with self.following(), hooked(*hooks):
            yield
            self.take_last_look()

    def record(self, parent: str | None) -> str | None:
        """Add the stages that follow `parent`, and return the last one's name."""
        capture, specialized = self._capture, self._capture.specialized(self._programs)
        for stage in join_uses(self._uses, capture.stages) if parent else ():
            name = stage.name.partition(" #")[0]
            has_parent = any(earlier.name == stage.parent for earlier in capture.stages)
            if has_parent and capture.wants(name if name in STAGES else "compiled"):
                capture.stages.append(replace(stage, specialized=specialized))
                parent = stage.name
        return parent

    def with_repeats(self, compiled: list[Stage]) -> list[Stage]:
        """Mark these stages as AOTAutograd's if it ran, so that its known defects match them."""
        repeats = (AOT,) if any(AOT in use.repeats for use in self._uses) else ()
        return [replace(stage, repeats=repeats) for stage in compiled]

    def _compile(self, module: fx.GraphModule, inputs: list[Any], own: Compiled | None) -> Any:
        # The model's own call of this backend comes with the model's options.
        backend = own.backend if own and own.function is self._compiler else self._compiler
        self.remember(module)
        call = partial(backend, module, inputs)
        return partial(
            self._run, self.call_users_compiler(call, module, culprit_of(self._compiler))
        )

    def _run(self, compiled: Any, *args: Any) -> Any:
        with self.handing_to(user=True):  # a backend may put its passes off until the first call
            return compiled(*args)
