"""Running case files and their cells in processes that start from this one's warm state."""

from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from conformance.data.messages import SharedWitness, listening, notify
from conformance.data.options import Limits
from conformance.data.results import Cell, Status
from conformance.run.cell import CellRequest, run_cell, run_file
from conformance.run.devices import require_torch_compile
from conformance.run.forking import start_method
from conformance.run.isolation import Process, ProcessResult, run_isolated
from conformance.run.loading import Description, describe_file, load_case
from conformance.run.warm import import_hooked_modules, import_torch, warm

T = TypeVar("T")

_FOLDER_SECONDS = 10  # to describe a folder's files in one fork; lost if a file hangs on import


@dataclass(frozen=True)
class Runner:
    """Starts the processes for cells. This process imports torch, but never any code of a case."""

    device: str
    limits: Limits

    def warm(self, pipelines: Iterable[str] = ()) -> None:
        """Import torch and warm the pipelines here, so that no fork has to.

        For CUDA, only the imports are done.
        """
        try:
            import_torch(self.device)
        except Exception:
            require_torch_compile()  # the better explanation, if it applies
            raise
        require_torch_compile()
        if self.device == "cpu" and start_method(self.device) == "fork":
            for pipeline in pipelines:
                warm(pipeline)

    def start(self, work: Callable[[], T]) -> Process[T]:
        """Call `work` in a process that is set up for the device. It may have to be picklable."""
        prepared = partial(_prepare_and_call, self.device, self.limits, work)
        return Process(prepared, self.limits.for_start_up(), start_method(self.device))

    def call(self, work: Callable[[], T]) -> ProcessResult[T]:
        """Start `work` as above, wait for it, and end its process."""
        with closing(self.start(work)) as process:
            return process.result()

    def run(self, path: Path, request: CellRequest, *, worth_warming: bool = False) -> Cell:
        """Run one cell of a case file in a process of its own."""
        return self.run_work(partial(run_file, path, request), request, worth_warming=worth_warming)

    def run_work(
        self, work: Callable[[], Cell], request: CellRequest, *, worth_warming: bool = False
    ) -> Cell:
        """Run a function that gives the requested cell in a process of its own."""
        self.warm([request.pipeline] if worth_warming else [])
        outcome = self.call(work)
        return as_cell(outcome.value, outcome, request)

    def describe(self, path: Path) -> Description:
        """Import a case file in a fork, and say which cells it has."""
        self.warm()
        # A limit meant for a hanging model should not also condemn a file that is slow to import.
        limits = replace(self.limits, seconds=max(self.limits.seconds, 30))
        outcome = run_isolated(partial(describe_file, path, self.device), limits)
        return outcome.value or Description(error=f"{path}: importing it {outcome.failure}")

    def describer(self, files: Collection[Path]) -> Callable[[Path], Description]:
        """Return a faster `describe`, which imports all files of a folder in one fork.

        A file that fails there is tried again alone.
        """

        @cache
        def in_folder(folder: Path) -> dict[Path, Description]:
            siblings = [file for file in files if file.parent == folder]
            if len(siblings) < 2:
                return {}
            self.warm()
            if self.device == "cpu":
                import_hooked_modules()  # case files import them too, in each folder's fork
            work = partial(_describe_valid, siblings, self.device)
            return run_isolated(work, replace(self.limits, seconds=_FOLDER_SECONDS)).value or {}

        return lambda file: in_folder(file.parent).get(file) or self.describe(file)


class CaseProcess:
    """Runs the cells of one case file, one after another, in a process that runs no other case.

    The cells share a witness. After a cell that is red or has changed torch's global settings, the
    next one gets a new process.
    """

    def __init__(self, runner: Runner, path: Path) -> None:
        self._runner = runner
        self._path = path
        self._process: Process[tuple[Cell, bool]] | None = None
        self._watched: list[SharedWitness] = []

    def run(self, request: CellRequest) -> Cell:
        work = partial(_run_next_cell, self._path, replace(request, watched=tuple(self._watched)))
        if self._process:
            self._process.submit(work, self._runner.limits)
        else:
            self._process = self._runner.start(work)
        with listening(SharedWitness, self._watched.append):
            outcome = self._process.result()
        cell, is_clean = outcome.value or (None, False)
        if not is_clean:
            self.close()
        return as_cell(cell, outcome, request)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


def as_cell(cell: Cell | None, outcome: ProcessResult[Any], request: CellRequest) -> Cell:
    """Return a process's cell with its time, or else an `error` cell that says why it has none."""
    reason = f"the cell {outcome.failure}"
    lost = Cell(request.case, request.pipeline, Status.ERROR, reason=reason, output=outcome.output)
    return msgspec.structs.replace(cell or lost, seconds=round(outcome.seconds, 2))


def _prepare_and_call(device: str, limits: Limits, work: Callable[[], T]) -> T:
    import_torch(device)
    from conformance.torch_internals.settings import prepare_process

    prepare_process(device)
    notify(limits)
    return work()


def _describe_valid(files: Iterable[Path], device: str) -> dict[Path, Description]:
    described = {file: describe_file(file, device) for file in files}
    return {file: found for file, found in described.items() if not found.error}


# A file that registers an op or a backend cannot be imported twice in one process.
_load_once = cache(load_case)


def _run_next_cell(path: Path, request: CellRequest) -> tuple[Cell, bool]:
    """Return the cell, and whether this process is fit to run another."""
    from conformance.torch_internals.settings import global_settings

    before = _first_settings()
    cell = run_cell(partial(_load_once, path, request.environment.device), request, str(path))
    return cell, not cell.status.is_bad and global_settings() == before


@cache
def _first_settings() -> tuple[object, ...]:
    from conformance.torch_internals.settings import global_settings

    return global_settings()
