"""Running an audit's cells side by side, each in a process of its own, with one witness for all."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import msgspec

from conformance.data.messages import Progress, SharedWitness, listening, notify
from conformance.data.options import TOO_LARGE
from conformance.data.results import Cell
from conformance.run.capacity import default_workers
from conformance.run.cell import CellRequest
from conformance.run.isolation import Process, wait
from conformance.run.runner import Runner, as_cell

# Eager, which is little more than the witness; then so that no slow cell is left for last.
_ORDER = ("eager", "inductor", "export_strict", "export_nonstrict", "aot_joint")
_COMPILING_TAKES = 2.5  # times the memory of the witness


def run_side_by_side(
    runner: Runner, work: Callable[[CellRequest], Cell], requests: Sequence[CellRequest]
) -> Iterator[Cell]:
    """Yield the cells, and pass on their progress, in the order of the requests."""
    with ExitStack() as stack:
        pool = _Pool(runner, work, requests, stack)
        for request in requests:
            yield pool.finish(request.pipeline)


class _Pool:
    """Starts and collects the processes of an audit's cells.

    The first cell runs alone until it has the witness. Its memory decides how many run at once
    after that.
    """

    def __init__(
        self,
        runner: Runner,
        work: Callable[[CellRequest], Cell],
        requests: Sequence[CellRequest],
        stack: ExitStack,
    ) -> None:
        self._runner, self._work, self._stack = runner, work, stack
        self._waiting = sorted(requests, key=_position)
        self._running: dict[Process[Cell], CellRequest] = {}
        self._finished: dict[str, Cell] = {}
        self._progress: dict[str, list[Progress]] = defaultdict(list)  # not yet passed on
        self._watched: list[SharedWitness] = []
        self._peak_mb = 0.0
        self._width: int | None = None

    def finish(self, pipeline: str) -> Cell:
        """Run cells until this one has finished, and pass on only its progress."""
        progress = self._progress[pipeline]
        while True:
            while progress:
                notify(progress.pop(0))
            if pipeline in self._finished:
                return self._finished[pipeline]
            while self._waiting and len(self._running) < (self._width or 1):
                self._start(self._waiting.pop(0))
            with listening(Progress, self._hold), listening(SharedWitness, self._watched.append):
                wait(self._running, until=lambda: self._has_news() or progress)
            self._collect()

    def _start(self, request: CellRequest) -> None:
        work = partial(self._work, replace(request, watched=tuple(self._watched)))
        process = self._runner.start(work)
        self._stack.callback(process.close)
        self._running[process] = request

    def _hold(self, note: Progress) -> None:
        self._progress[note.pipeline].append(note)

    def _has_news(self) -> bool:
        """Whether a cell has finished or the witness has come. Until then, sample the memory."""
        if self._width is None:
            self._peak_mb = max(
                self._peak_mb, *(process.resident_mb() for process in self._running)
            )
            return bool(self._watched)
        return any(process.outcome for process in self._running)

    def _collect(self) -> None:
        for process, request in list(self._running.items()):
            if outcome := process.outcome:
                process.close()
                del self._running[process]
                cell = self._finished[request.pipeline] = as_cell(outcome.value, outcome, request)
                while self._waiting and (cell.reason or "").startswith(TOO_LARGE):
                    pipeline = self._waiting.pop().pipeline  # it would only find the same again
                    self._finished[pipeline] = msgspec.structs.replace(cell, pipeline=pipeline)
        if self._width is None and (self._watched or self._finished):
            # How much of a GPU a model takes is not known, so it has that to itself.
            on_cpu, worker_mb = self._runner.device == "cpu", _COMPILING_TAKES * self._peak_mb
            self._width = default_workers("cpu", worker_mb) if on_cpu else 1


def _position(request: CellRequest) -> int:
    return _ORDER.index(request.pipeline) if request.pipeline in _ORDER else len(_ORDER)
