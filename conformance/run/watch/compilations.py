"""The hooks at which a watched compilation begins: `torch.compile`, export and AOTInductor."""

import threading
from collections import deque
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from conformance.capture.lineage.culprits import culprit_of
from conformance.capture.metadata import source_key_of
from conformance.data.errors import HarnessError
from conformance.data.pipelines import BACKEND_PREFIX
from conformance.judge.field import StageKind
from conformance.run.watch.compilation import Compilation, is_compiling
from conformance.torch_internals.hooks import guarded, hooked, keeping_errors_in
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.precompiled import compiled_with

_PROGRAMS_FOLLOWED = 2  # such as an exported program, and its decomposition


class Compilations:
    """Begins a `Compilation` for each call of a compiler that is not part of another."""

    def __init__(self, folder: Path, errors: list[HarnessError]) -> None:
        self._folder = folder
        self._errors = errors
        self._followed: deque[_FollowedProgram] = deque()
        self._lock = threading.RLock()

    def call_user_compiler(self, compile_: Any, /, output: Any, module: Any, inputs: Any) -> Any:
        if is_compiling.get():
            return compile_(output, module, inputs)
        own = compiled_with(output.compiler_fn)
        backend = culprit_of(own.function)
        compilation = Compilation(self._folder, BACKEND_PREFIX + own.name, backend)
        try:
            with compilation.running():
                compilation.begin(module)
                handed = compilation.handed
                handed.unedited = module if own.is_inductor else None
                editing = nullcontext() if own.is_inductor else handed.editors.watching()
                with handed.watching(), editing:
                    compiled = compile_(output, module, inputs)
                if not any(handed.stages()):
                    returned = _module_behind(compiled) or module
                    compilation.add("returned", StageKind.EXPORTED, returned, culprit=backend)
        except internals.RestartAnalysis:  # Dynamo captures the frame again
            compilation.file.unlink(missing_ok=True)
            raise
        compilation.release_if_done()
        return compiled

    def enter_inductor(self, compile_: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling.get() or not isinstance(module, fx.GraphModule):
            return compile_(module, *args, **kwargs)
        is_ahead_of_time = internals.inductor_state.aot_compilation is True
        compilation = Compilation(self._folder, "aot_inductor" if is_ahead_of_time else "inductor")
        with compilation.running():
            compilation.begin(module)
            with compilation.handed.watching():
                compiled = compile_(module, *args, **kwargs)
        compilation.release_if_done()
        return compiled

    def export(self, export: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling.get():
            return export(*args, **kwargs)
        token = is_compiling.set(True)
        try:
            exported = export(*args, **kwargs)
        finally:
            is_compiling.reset(token)
        compilation = Compilation(self._folder, _export_pipeline(kwargs.get("strict", True)))
        with compilation.running():
            compilation.begin(exported.graph_module, exported.graph_signature)
        self._follow(compilation, exported, StageKind.EXPORTED)
        return exported

    def run_decompositions(self, decompose: Any, /, program: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling.get():
            return decompose(program, *args, **kwargs)
        self.close()
        is_strict = source_key_of([program.graph_module]) == "source_fn_stack"
        compilation = Compilation(self._folder, _export_pipeline(is_strict))
        with compilation.running():
            compilation.begin(program.graph_module, program.graph_signature)
            result = decompose(program, *args, **kwargs)
            module, signature = result.graph_module, result.graph_signature
            compilation.add("decomposed", StageKind.DECOMPOSED, module, signature)
        self._follow(compilation, result, StageKind.DECOMPOSED)
        return result

    def _follow(self, compilation: Compilation, program: ExportedProgram, kind: StageKind) -> None:
        with self._lock:
            self._followed.append(_FollowedProgram(compilation, program, kind))
            if len(self._followed) > _PROGRAMS_FOLLOWED:
                self._followed.popleft().finish()

    def close(self) -> None:
        """Judge what has become of the programs that are still followed."""
        with self._lock, keeping_errors_in(self._errors), guarded("the last look at a program"):
            while self._followed:
                self._followed.pop().finish()


class _FollowedProgram:
    """An exported program in the user's hands, whose passes may edit it in place."""

    def __init__(self, compilation: Compilation, program: ExportedProgram, kind: StageKind) -> None:
        self._compilation = compilation
        self._module = program.graph_module
        self._kind = kind
        self._stack = ExitStack()
        with keeping_errors_in(compilation.errors):
            self._stack.enter_context(compilation.handed.editors.watching())
            self._stack.enter_context(
                hooked((Internals.create_node, self._create), (Internals.erase_node, self._erase))
            )

    def _is_edit(self, graph: fx.Graph) -> bool:
        return graph is self._module.graph and not is_compiling.get()

    def _create(self, create: Any, /, graph: fx.Graph, *args: Any, **kwargs: Any) -> Any:
        if not self._is_edit(graph):
            return create(graph, *args, **kwargs)
        return self._compilation.observer.create_node(create, graph, *args, **kwargs)

    def _erase(self, erase: Any, /, graph: fx.Graph, to_erase: fx.Node) -> Any:
        if not self._is_edit(graph):
            return erase(graph, to_erase)
        return self._compilation.observer.erase_node(erase, graph, to_erase)

    def finish(self) -> None:
        """Freeze the program as it is now, as the stage `afterwards`."""
        compilation = self._compilation
        self._stack.close()
        with compilation.running():
            compilation.add("afterwards", self._kind, self._module, culprit=compilation.caller)


def _export_pipeline(is_strict: bool) -> str:
    return "export_strict" if is_strict else "export_nonstrict"


def _module_behind(compiled: Any) -> fx.GraphModule | None:
    """Return the GraphModule that a backend has returned, or whose `forward` it has."""
    module = getattr(compiled, "__self__", compiled)
    return module if isinstance(module, fx.GraphModule) else None
