"""One compilation that a program makes: its graphs, from the first on, and their verdict."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from msgspec.structs import replace
from torch import fx
from torch.export import ExportGraphSignature

from conformance.capture.compiling import callers
from conformance.capture.handed_graphs import HandedGraphs
from conformance.capture.lineage.culprits import culprit
from conformance.capture.lineage.observer import Observer, observing
from conformance.capture.metadata import source_key_of
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.data.errors import HarnessError
from conformance.data.results import Cell, Status
from conformance.data.trace import Culprit, Graph, Stage, Trace, Witness
from conformance.eager.traits import traits_of_inputs
from conformance.judge.field import StageKind
from conformance.judge.fields import due_at
from conformance.run.watch import spool
from conformance.run.watch.judging import judged
from conformance.torch_internals.hooks import guarded, keeping_errors_in
from conformance.torch_internals.settings import NO_GRAPH_CACHES, configured
from conformance.torch_internals.source_files import is_user_file

is_compiling = ContextVar("is_compiling", default=False)  # what begins then is part of that one


class Compilation:
    """Follows one compilation, which may go on later: a backward is compiled when it is needed."""

    def __init__(self, folder: Path, pipeline: str, backend: Culprit | None = None) -> None:
        self.observer = Observer()
        self.caller = _users_line()
        self.pipeline = pipeline
        self.errors: list[HarnessError] = []
        self.file = spool.new_file(folder)
        self._name = _name(self.caller)
        self._backend = backend
        self._stages: list[Stage] = []
        self._traits: tuple[str, ...] = ()
        self._seconds = 0.0
        self.handed: HandedGraphs

    @contextmanager
    def running(self) -> Iterator[None]:
        """Follow what this thread compiles in this context, and then write the verdict so far."""
        with keeping_errors_in(self.errors), ExitStack() as stack:
            stack.callback(self._write, time.perf_counter())
            stack.callback(is_compiling.reset, is_compiling.set(True))
            with guarded("beginning to watch a compilation"):
                stack.enter_context(configured(NO_GRAPH_CACHES))
                stack.enter_context(observing(self.observer))
            yield

    def begin(self, module: fx.GraphModule, signature: ExportGraphSignature | None = None) -> None:
        """Freeze the first graph, whose claims are the truth. Call it within `running`."""
        self.handed = HandedGraphs(self._resuming, source_key_of([module]))
        inputs = [each.meta for each in module.graph.find_nodes(op="placeholder")]
        self._traits = tuple(traits_of_inputs(inputs))
        self.add("captured", StageKind.EXPORTED, module, signature)

    def add(
        self,
        name: str,
        kind: StageKind,
        module: fx.GraphModule,
        signature: ExportGraphSignature | None = None,
        culprit: Culprit | None = None,
    ) -> None:
        """Freeze a graph as the next stage."""
        source_key = self.handed.source_key
        program = Program(module, source_key=source_key, callers=callers(), signature=signature)
        parent = self._stages[-1].name if self._stages else None
        stage = Stage(name, parent, due_at(kind), _graphs([program]), culprit=culprit)
        self._stages.append(replace(stage, is_truth=parent is None))

    @contextmanager
    def _resuming(self, backward: fx.GraphModule) -> Iterator[None]:
        if is_compiling.get() or not self._stages:
            yield
            return
        with self.running(), ExitStack() as stack:
            with guarded("following a backward graph"):
                self.observer.note_unseen_copy(backward)
                stack.enter_context(self.handed.watching())
            yield
        self.release_if_done()

    def release_if_done(self) -> None:
        """Let go of the graphs unless a backward is to come: torch may hold on to this object."""
        if self.handed.awaits_backward and not self.handed.has_backward:
            return
        self._stages = []
        self.observer = Observer()
        self.handed.release()

    def _all_stages(self) -> Iterator[Stage]:
        yield from self._stages
        parent = self._stages[-1].name
        for each in self.handed.stages():
            yield Stage(
                each.name,
                parent,
                each.supplies,
                _graphs(each.programs),
                tuple(each.kernels),
                culprit=self._backend if each.is_backends_own else None,
                repeats=(*each.repeats, *_also_repeated(self.pipeline, each.repeats)),
                awaits_backward=self.handed.awaits_backward and bool(each.repeats),
            )
            parent = each.name

    def _write(self, started: float) -> None:
        self._seconds += time.perf_counter() - started
        spooled = None
        with guarded("judging a compilation"):
            spooled = self._judged() if self._stages and not self.errors else None
        if self.errors:
            cell = Cell(self._name, self.pipeline, Status.ERROR, reason=str(self.errors[0]))
            spooled = spool.Spooled(cell, str(torch.__version__))
        with guarded("writing a compilation down"):
            if spooled:
                spool.write(self.file, spooled)

    def _judged(self) -> spool.Spooled:
        stages = tuple(self._all_stages())
        reached_inductor = self.handed.programs["post_grad"] and self._backend
        pipeline = "inductor" if reached_inductor else self.pipeline
        trace = Trace(pipeline, Witness(traits=self._traits), stages, is_watched=True)
        return judged(self._name, trace, self._seconds, self.handed.tracks_provenance)


def _also_repeated(pipeline: str, repeats: tuple[str, ...]) -> tuple[str, ...]:
    """Name export's decomposition for AOTInductor, which traces an exported graph as that does."""
    return ("export_nonstrict:decomposed",) if repeats and pipeline == "aot_inductor" else ()


def _graphs(programs: list[Program]) -> tuple[Graph, ...]:
    recorder = Recorder()
    for each in programs:
        recorder.add(each)
    return recorder.graphs()


def _users_line() -> Culprit:
    """Return the innermost line of the program that is running."""
    stack = traceback.walk_stack(sys._getframe())
    lines = ((frame.f_code.co_filename, frame.f_code.co_name, line) for frame, line in stack)
    return next((Culprit(*e) for e in lines if is_user_file(e[0])), Culprit("<no file>", "", 0))


def _name(caller: Culprit) -> str:
    """Name a compilation after the test or the line that has caused it, and after its rank."""
    is_pytest = "pytest" in sys.modules  # a test's child process inherits the variable
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] if is_pytest else ""
    file = Path(caller.file)
    shown = (
        file.relative_to(Path.cwd())
        if file.is_relative_to(Path.cwd())
        else culprit(caller.file, "", 0).file
    )
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    return (test or f"{shown}:{caller.line}") + rank
