"""The graphs that a backend hands on to AOTAutograd and Inductor, and those that it gets back.

They are frozen and never run: the backend alone knows what to call them with.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

from msgspec.structs import replace
from torch import fx

from conformance.capture.kernels import read_kernels
from conformance.capture.lineage.descent import Descent
from conformance.capture.lineage.editors import Editors
from conformance.capture.lineage.kernels import Launches
from conformance.capture.lineage.observer import current
from conformance.capture.metadata import SourceKey
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.data.trace import KernelMap, Role
from conformance.judge.field import StageKind
from conformance.judge.fields import due_at, without
from conformance.torch_internals.compilers import after_post_grad_passes
from conformance.torch_internals.hooks import guarded, hooked
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.settings import NO_GRAPH_CACHES, configured
from conformance.torch_internals.stacks import inside_inductor

STAGES = ("to_aot", "from_aot", "to_inductor", "post_grad", "kernels")
AOT = "aot_joint:joint"
_ROLES = {"fw_compiler": "forward", "bw_compiler": "backward", "inference_compiler": "inference"}


@dataclass(frozen=True)
class Handed:
    """What one of `STAGES` holds, and what is due there."""

    name: str
    supplies: tuple[str, ...]
    programs: list[Program]
    kernels: list[KernelMap]
    repeats: tuple[str, ...]

    @property
    def is_backends_own(self) -> bool:
        return self.name.startswith("to_")


class HandedGraphs:
    """Freezes each graph that a backend exchanges with torch's compilers.

    `resuming` gives the context for a backward, which may be compiled long after its forward.
    """

    def __init__(
        self,
        resuming: Callable[[fx.GraphModule], AbstractContextManager[object]] = nullcontext,
        source_key: SourceKey = "source_fn_stack",
    ) -> None:
        self.programs: dict[str, list[Program]] = defaultdict(list)
        self.editors = Editors(current().descent)
        self.nested_frame = False
        self.awaits_backward = False
        self.tracks_provenance = True  # Inductor does so only if it is asked to
        self._resuming = resuming
        self.source_key = source_key
        self.unedited: fx.GraphModule | None = None  # a graph that no backend has had yet
        self._kernels: dict[Program, KernelMap] = {}
        self._half: str | None = None  # of AOTAutograd's, the one that the backend is compiling

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Hook the ways into AOTAutograd and Inductor."""
        with hooked(
            (Internals.prepare_aot, self._to_aot),
            (Internals.compile_halves, self._from_aot),
            (Internals.enter_inductor, self._to_inductor),
            (Internals.lower, self._lower),
        ):
            yield

    @property
    def has_backward(self) -> bool:
        return any(each.role == "backward" for some in self.programs.values() for each in some)

    def release(self) -> None:
        """Forget the graphs."""
        self.programs.clear()
        self._kernels.clear()
        self.editors, self.unedited = Editors(Descent()), None

    def stages(self) -> Iterator[Handed]:
        """Yield each kind of graph that there has been, in order."""
        supplies = due_at(StageKind.EXPORTED)
        for name in filter(self.programs.get, STAGES):
            repeats: tuple[str, ...] = ()
            if name in ("from_aot", "post_grad"):
                supplies = due_at(StageKind.FROM_AOT)
                repeats = (AOT,) if name == "from_aot" else ("inductor:post_grad",)
            if name == "post_grad" and not self.tracks_provenance:
                supplies = without(supplies, "provenance")
            yield Handed(name, supplies, self.programs[name], [], repeats)
        if self._kernels:
            yield Handed("kernels", due_at(StageKind.KERNELS), [], self._named_kernels(), ())

    def freeze(self, stage: str, module: Any, half: str | None = None) -> None:
        if not isinstance(module, fx.GraphModule) or module is self.unedited:
            return
        with guarded("freezing a graph"):
            half = self._half or half
            role: Role = "backward" if half == "backward" else "forward"
            program = Program(
                module,
                role,
                source_key=self.source_key,
                nested_frame=self.nested_frame,
                inference=half == "inference",
            )
            self.programs[stage].append(program)
            self.awaits_backward |= half == "forward"

    def _named_kernels(self) -> list[KernelMap]:
        lowered = Recorder()
        for program in self.programs["post_grad"]:
            lowered.add(program)
        names = lowered.graph_names()
        return [replace(each, graph=names[program]) for program, each in self._kernels.items()]

    def _to_aot(self, prepare: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        with self.editors.paused():
            if not (self._half or inside_inductor()):
                self.freeze("to_aot", module)
            return prepare(module, *args, **kwargs)

    def _from_aot(self, compile_: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(compile_).bind(*args, **kwargs).arguments
        compilers = {name: given.get(name) or given["fw_compiler"] for name in _ROLES}
        if not (self._half or inside_inductor()):
            compilers = {n: partial(self._compile_half, _ROLES[n], c) for n, c in compilers.items()}
        compilers["bw_compiler"] = partial(self._compile_backward, compilers["bw_compiler"])
        with self.editors.paused():
            return compile_(**given | compilers)

    def _compile_backward(self, compiler: Callable[..., Any], module: Any, inputs: Any) -> Any:
        with self._resuming(module):
            return compiler(module, inputs)

    def _compile_half(
        self, half: str, compiler: Callable[..., Any], module: Any, inputs: Any
    ) -> Any:
        with mock.patch.object(self, "_half", half):
            self.freeze("from_aot", module)
            with self.editors.watching():
                return compiler(module, inputs)

    def _to_inductor(self, compile_: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        with self.editors.paused():
            if not inside_inductor():
                self.freeze("to_inductor", module)
            return compile_(module, *args, **kwargs)

    def _lower(self, lower: Any, /, module: Any, *args: Any, **options: Any) -> Any:
        half = "inference" if options.get("is_inference") else "forward"
        half = "backward" if options.get("is_backward") else half
        tracks = internals.inductor_config.trace.provenance_tracking_level == 1
        self.tracks_provenance &= tracks
        launches, lowered = Launches(), self.programs["post_grad"]
        count = len(lowered)

        def take(graph: fx.GraphModule) -> None:
            if graph is module:
                self.freeze("post_grad", module, half)

        with (
            configured(NO_GRAPH_CACHES),  # once more, as a compilation's own options come first
            after_post_grad_passes(take),
            hooked(*launches.hooks() if tracks else ()),
        ):
            compiled = self._to_inductor(lower, module, *args, **options)
        if tracks and len(lowered) > count:
            kernels = launches.added_to(
                read_kernels(compiled, getattr(compiled, "source_code", ""))
            )
            # AOTInductor keeps no code, so there the observed calls stand for it.
            calls = "\n".join(each.kernel for each in kernels.launches)
            self._kernels[lowered[-1]] = replace(kernels, code=kernels.code or calls)
        return compiled
