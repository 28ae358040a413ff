"""Running the cells of one case file, one after another, in a process that runs no other case."""

import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from conformance.basics.notes import listening
from conformance.data.results import Cell
from conformance.data.watched import Watched
from conformance.execution.cell import CellRequest, run_cell
from conformance.execution.isolation import Confined, Isolated
from conformance.execution.loading import load_case
from conformance.execution.runner import Runner, as_cell


class CaseProcess:
    """The cells share a witness, and a process until one is red or changes torch's settings."""

    def __init__(self, runner: Runner, path: Path) -> None:
        self._runner = runner
        self._path = path
        self._process: Confined[tuple[Cell, bool]] | None = None
        self._watched: list[Watched] = []

    def run(self, request: CellRequest) -> Cell:
        start = time.monotonic()
        work = partial(_run_cell, self._path, replace(request, watched=tuple(self._watched)))
        if self._process:
            self._process.give(work, self._runner.limits)
        else:
            self._process = self._runner.begin(work)
        with listening(Watched, self._watched.append):
            result = self._process.result()
        cell, is_clean = result.value or (None, False)
        if not is_clean:
            self.close()
        return as_cell(Isolated(cell, result.failure, result.output), request, start)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


# Once for each process: a file that registers an op or a backend cannot be imported twice.
_load_once = cache(load_case)


def _run_cell(path: Path, request: CellRequest) -> tuple[Cell, bool]:
    """Return the cell, and whether this process is fit to run another."""
    from conformance.capture.settings import global_settings

    before = global_settings()
    cell = run_cell(partial(_load_once, path, request.environment.device), request, str(path))
    return cell, not cell.status.is_bad and global_settings() == before
