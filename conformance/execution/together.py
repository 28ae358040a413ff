"""The cells of one case side by side, each in a process of its own, with one witness for all."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import wait

from conformance.basics.notes import listening, tell
from conformance.data.progress import Progress
from conformance.data.results import Cell
from conformance.data.watched import Watched
from conformance.execution.capacity import default_workers
from conformance.execution.cell import CellRequest
from conformance.execution.isolation import Confined
from conformance.execution.runner import Runner, as_cell
from conformance.execution.supervisor import POLL_SECONDS

_SLOWEST_FIRST = ("eager", "inductor", "export_strict", "export_nonstrict", "aot_joint")
_COMPILING_TAKES = 2.5  # times the memory of the witness


@dataclass
class _Turn:
    request: CellRequest
    process: Confined[Cell] | None = None
    start: float = 0
    progress: list[Progress] = field(default_factory=list)  # that has not been told yet
    cell: Cell | None = None


def run_together(
    runner: Runner, work: Callable[[CellRequest], Cell], requests: Sequence[CellRequest]
) -> Iterator[Cell]:
    """The cells, and their progress, come in the order of the requests."""
    turns = list(map(_Turn, requests))
    with ExitStack() as stack:
        crew = _Crew(runner, work, turns, stack)
        for turn in turns:
            while turn.cell is None or turn.progress:
                while turn.progress:
                    tell(turn.progress.pop(0))
                if turn.cell is None:
                    crew.step()
            yield turn.cell


class _Crew:
    """The first cell runs alone until it has the witness, which also shows the memory it takes."""

    def __init__(
        self,
        runner: Runner,
        work: Callable[[CellRequest], Cell],
        turns: Sequence[_Turn],
        stack: ExitStack,
    ) -> None:
        self._runner, self._work, self._stack = runner, work, stack
        self._waiting = sorted(turns, key=_rank)
        self._running: list[_Turn] = []
        self._watched: list[Watched] = []
        self._peak_mb = 0.0
        self._width = 0  # until it is known

    def step(self) -> None:
        while self._waiting and len(self._running) < (self._width or 1):
            self._begin(self._waiting.pop(0))
        wait([each.process.fileno() for each in self._running if each.process], POLL_SECONDS)
        for turn in self._running:
            self._poll(turn)
        self._running = [each for each in self._running if each.cell is None]
        if not self._width and (self._watched or not self._running):
            # How much of a GPU a model takes is not known, so it has that to itself.
            on_cpu, each_mb = self._runner.device == "cpu", _COMPILING_TAKES * self._peak_mb
            self._width = default_workers("cpu", each_mb) if on_cpu else 1

    def _begin(self, turn: _Turn) -> None:
        request = replace(turn.request, watched=tuple(self._watched))
        turn.start, turn.process = (
            time.monotonic(),
            self._runner.begin(partial(self._work, request)),
        )
        self._stack.callback(turn.process.close)
        self._running.append(turn)

    def _poll(self, turn: _Turn) -> None:
        assert turn.process is not None
        if not self._width:
            self._peak_mb = max(self._peak_mb, turn.process.resident_mb())
        with listening(Progress, turn.progress.append), listening(Watched, self._watched.append):
            result = turn.process.poll()
        if result:
            turn.process.close()
            turn.cell = as_cell(result, turn.request, turn.start)


def _rank(turn: _Turn) -> int:
    """Eager, which is little more than the witness; then so that no slow cell is left for last."""
    pipeline = turn.request.pipeline
    return _SLOWEST_FIRST.index(pipeline) if pipeline in _SLOWEST_FIRST else len(_SLOWEST_FIRST)
