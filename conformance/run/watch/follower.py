"""Following all graphs of a watched process, in all its threads, and spooling each use."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch.fx.traceback import get_current_meta

from conformance.capture.compiling import callers
from conformance.capture.following import Follower
from conformance.capture.handed_graphs import HandedGraphs
from conformance.capture.lineage.culprits import users_line
from conformance.capture.lineage.descent import number_apart
from conformance.capture.lineage.observer import Observer
from conformance.capture.program import Program
from conformance.capture.recorder import read_traced_files
from conformance.data.annotations import Annotation, split_annotation
from conformance.data.errors import HarnessError
from conformance.data.trace import Stage
from conformance.eager.traits import traits_of_inputs
from conformance.run.watch.spool import CellStart, GraphBreak, OwnError, Restart, Spool, Use
from conformance.torch_internals.compilers import cache_hooks
from conformance.torch_internals.hooks import Hook, guarded, hooked, keeping_errors_in
from conformance.torch_internals.late_hooks import hooked_once_imported
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.precompiled import Compiled
from conformance.torch_internals.roomy_stack import call_on_roomy_stack
from conformance.torch_internals.source_files import portable_path


class _Frame(threading.local):
    """The frame that Dynamo is compiling in this thread."""

    open_annotation: Annotation = {}  # noqa: RUF012


class ProcessFollower(Follower):
    """Follows one process. A step of training calls nothing that is hooked between compilations."""

    def __init__(self, spool: Spool) -> None:
        super().__init__(Observer(), all_threads=True)
        self._spool = spool
        self._errors: list[HarnessError] = []
        self._frame = _Frame()
        self._compiling: set[int] = set()  # the threads that are in one of torch's compilers
        self._is_pending = False
        self._unfinished: str | None = None
        self._interpreter_hooks: ExitStack | None = None
        self._lineage_hooks = {name.path: hook for name, hook in self.observer.hooks()}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the process in this context, and then take a last look at its graphs."""
        called_in_steps = Internals.run_node, Internals.run_backward
        hooks = [
            *(hook for hook in self.observer.hooks() if hook[0] not in called_in_steps),
            *cache_hooks(),
            *self.hooks(),
            *HandedGraphs(self).hooks(),
            (Internals.trace_frame, self._trace_frame),
            (Internals.new_graph, self._make_graph),
            (Internals.enter_dynamo, call_on_roomy_stack),
            (Internals.lower, call_on_roomy_stack),  # a backward is lowered outside Dynamo
        ]
        with ExitStack() as stack:
            stack.callback(self.observer.close)
            stack.callback(self._unhook_interpreters)
            with keeping_errors_in(self._errors):
                stack.enter_context(self.following())
            stack.enter_context(hooked_once_imported(hooks, self._errors))
            stack.callback(self.finish)
            yield

    def finish(self) -> None:
        """Spool all that is left, as the watch or the process is about to end."""
        with keeping_errors_in(self._errors), guarded("the last look at a graph"):
            self.take_last_look()
        self._write_state()

    def after_fork(self) -> None:
        self._compiling.clear()
        self._errors.clear()
        self._is_pending, self._unfinished = False, None
        self.disown()
        number_apart()

    def start_cell(self, pipeline: str, module: torch.nn.Module) -> str:
        inputs = [node.meta for node in module.graph.find_nodes(op="placeholder")]
        cell, traits = uuid.uuid4().hex, tuple(traits_of_inputs(inputs))
        self._spool.write(cell, CellStart(_name_cell(), pipeline, str(torch.__version__), traits))
        return cell

    def add_use(self, cell: str, use: Stage, program: Program) -> None:
        if not use.is_truth:
            self._spool.write(cell, Use(use))
            return
        facts = {"callers": callers(), "open_annotation": self._frame.open_annotation}
        use = replace(use, graphs=tuple(replace(graph, **facts) for graph in use.graphs))
        self._spool.write(cell, Use(use, read_traced_files(use)))

    # What is written down in case the process dies.

    def note_pending(self, is_pending: bool) -> None:
        self._is_pending = is_pending
        if is_pending:
            self._hook_interpreters()
        self._write_state()

    def _write_state(self) -> None:
        while self._errors:
            self._spool.write("", OwnError(str(self._errors.pop(0))))
        unfinished = (
            (self._unfinished or _name_cell()) if self._compiling or self._is_pending else None
        )
        if unfinished != self._unfinished:
            self._unfinished = unfinished
            self._spool.note_unfinished(unfinished)

    @contextmanager
    def handing_to(self, *, user: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if not user and threading.get_ident() not in self._compiling:
                stack.enter_context(self._in_compiler())
            stack.enter_context(super().handing_to(user=user))
            yield

    @contextmanager
    def _in_compiler(self) -> Iterator[None]:
        self._compiling.add(threading.get_ident())
        try:
            self._write_state()
            self._hook_interpreters()
            with hooked(self._lineage_hook(Internals.run_backward)):
                yield
        finally:
            self._compiling.discard(threading.get_ident())
            self.observer.end_tracing()
            self._write_state()

    # A step may interpret a graph, so these hooks go once no graph is being made.

    def _lineage_hook(self, name: Any) -> Hook:
        return name, self._lineage_hooks[name.path]

    def _make_graph(self, initialise: Any, /, *args: Any, **kwargs: Any) -> None:
        self._hook_interpreters()
        initialise(*args, **kwargs)

    def _hook_interpreters(self) -> None:
        if self._interpreter_hooks is None and self.is_open:
            self._interpreter_hooks = stack = ExitStack()
            hooks = self._lineage_hook(Internals.run_node), (Internals.run_node, self.interpret)
            stack.enter_context(hooked(*hooks, all_threads=True))

    def _unhook_interpreters(self) -> None:
        stack, self._interpreter_hooks = self._interpreter_hooks, None
        if stack:
            stack.close()

    def end_real_run(self, graph: torch.fx.Graph) -> None:
        super().end_real_run(graph)
        if not (self._compiling or self.awaits_use):
            self._unhook_interpreters()

    # Dynamo.

    def _trace_frame(self, trace: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_users_frame.is_on:
            return trace(*args, **kwargs)
        self._frame.open_annotation = split_annotation(get_current_meta().get("custom"))[0]
        try:
            output = trace(*args, **kwargs)
        except internals.Unsupported as error:  # Dynamo leaves the whole frame to Python
            self._note_graph_break(error.real_stack)
            raise
        finally:
            self._frame.open_annotation = {}
        reason = output.tracer_output.output_graph.compile_subgraph_reason
        self._note_graph_break(reason.user_stack if reason.graph_break else [])
        return output

    def _note_graph_break(self, stack: Any) -> None:
        for frame in stack[-1:]:
            self._spool.write("", GraphBreak(f"{_shorten(frame.filename)}:{frame.lineno}"))

    def call_backend(self, call: Callable[[], Any], module: Any, backend: Compiled) -> Any:
        self._frame.open_annotation = {}
        try:
            return super().call_backend(call, module, backend)
        except internals.RestartAnalysis:
            if ancestry := self.ancestry_of(module):
                self._spool.write(ancestry.cell, Restart())
            raise


def _name_cell() -> str:
    """Name a cell after the test or the line that has caused it, and after its rank."""
    is_pytest = "pytest" in sys.modules  # a test's child process inherits the variable
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] if is_pytest else ""
    caller = users_line()
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    return (test or f"{_shorten(caller.file)}:{caller.line}") + rank


def _shorten(file: str) -> str:
    is_here = Path(file).is_relative_to(Path.cwd())
    return str(Path(file).relative_to(Path.cwd())) if is_here else portable_path(file)
