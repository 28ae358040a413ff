"""The graphs that a backend hands on to AOTAutograd and Inductor, and those that it gets back."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from msgspec.structs import replace
from torch import fx

from conformance.data.trace import Role, Stage
from conformance.fields import due_at
from conformance.lineage.culprits import culprit_of
from conformance.lineage.editors import Editors
from conformance.lineage.observer import current
from conformance.pipelines._compiling import Compilation, Compiler
from conformance.pipelines.recording.program import Program
from conformance.pipelines.recording.stages import Capture, StageRun
from conformance.rules.field import StageKind
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals
from conformance.torch_internals.stacks import inside_inductor

STAGES = ("to_aot", "from_aot", "to_inductor")

_AOT = ("aot_joint:joint",)
_ROLES = {"fw_compiler": "forward", "bw_compiler": "backward", "inference_compiler": "inference"}


class BackendGraphs:
    """Compiles with a backend, and freezes each graph that it exchanges with torch's compilers.

    Those graphs are never run: the backend alone knows what to call them with.
    """

    def __init__(self, capture: Capture, backend: Compiler) -> None:
        self.compilation = Compilation(capture, "captured", self._compile)
        self.graphs: dict[str, list[Program]] = defaultdict(list)
        self._capture = capture
        self._backend = backend
        self._editors = Editors(current().descent)
        self._half: str | None = None  # of AOTAutograd's, the one that the backend is compiling

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Hook the ways into AOTAutograd and Inductor.

        This goes around every run, as a backward is compiled when it is first needed.
        """
        with hooked(
            (Internals.prepare_aot, self._to_aot),
            (Internals.compile_halves, self._from_aot),
            (Internals.enter_inductor, self._to_inductor),
            (Internals.lower, self._to_inductor),
        ):
            yield

    def record(self, parent: str | None) -> str | None:
        """Record a stage for each kind of graph that there was, and return the last one's name."""
        supplies: tuple[str, ...] = due_at(StageKind.EXPORTED)
        for name in filter(self.graphs.get, STAGES):
            supplies = due_at(StageKind.FROM_AOT) if name == "from_aot" else supplies
            parent = self._capture.record(name, parent, supplies, self._add) or parent
        return parent

    def with_repeats(self, compiled: list[Stage]) -> list[Stage]:
        """Mark these stages as AOTAutograd's if it ran, so that its known defects match them."""
        return [
            replace(each, repeats=_AOT if "from_aot" in self.graphs else ()) for each in compiled
        ]

    def _add(self, stage: StageRun) -> None:
        for program in self.graphs[stage.name]:
            stage.add(program)
        if stage.name == "from_aot":
            stage.repeats = _AOT
        else:
            stage.culprit = culprit_of(self._backend)

    def _compile(self, module: fx.GraphModule, inputs: list[Any]) -> Any:
        with self._editors.watching():
            return self._backend(module, inputs)

    def _freeze(self, stage: str, module: Any) -> None:
        if isinstance(module, fx.GraphModule):
            role: Role = "backward" if self._half == "backward" else "forward"
            nested, inference = self.compilation.had_nested_frame, self._half == "inference"
            program = Program(module, role, nested_frame=nested, inference=inference)
            self.graphs[stage].append(program)

    def _to_aot(self, prepare: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        with self._editors.paused():
            if not (self._half or inside_inductor()):
                self._freeze("to_aot", module)
            return prepare(module, *args, **kwargs)

    def _from_aot(self, compile_: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(compile_).bind(*args, **kwargs).arguments
        if not (self._half or inside_inductor()):
            compilers = {name: given.get(name) or given["fw_compiler"] for name in _ROLES}
            given |= {n: partial(self._compile_half, _ROLES[n], c) for n, c in compilers.items()}
        with self._editors.paused():
            return compile_(**given)

    def _compile_half(
        self, half: str, compiler: Callable[..., Any], module: Any, inputs: Any
    ) -> Any:
        with mock.patch.object(self, "_half", half):
            self._freeze("from_aot", module)
            with self._editors.watching():
                return compiler(module, inputs)

    def _to_inductor(self, compile_: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        with self._editors.paused():
            if not inside_inductor():
                self._freeze("to_inductor", module)
            return compile_(module, *args, **kwargs)
