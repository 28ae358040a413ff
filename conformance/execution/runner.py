"""Describing and running case files, each time in a process of its own."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from conformance.data.results import Cell, Status
from conformance.execution.caller import forks_at_all
from conformance.execution.cell import CellRequest, run_file
from conformance.execution.isolation import Confined, Isolated, run_isolated
from conformance.execution.loading import Description, describe_file
from conformance.execution.warm import import_torch, warm
from conformance.spec.limits import Limits

T = TypeVar("T")

_SHARED_SECONDS = 10  # lost, if a file hangs on import


@dataclass(frozen=True)
class Runner:
    """This process imports torch and warms it, but never any code of a case."""

    device: str
    limits: Limits

    def describer(self, files: Collection[Path]) -> Callable[[Path], Description]:
        """A folder's files share one fork. Any that fails there gets another to itself."""

        @cache
        def shared(folder: Path) -> dict[Path, Description]:
            together = [file for file in files if file.parent == folder]
            return self._describe_together(together) if len(together) > 1 else {}

        return lambda file: shared(file.parent).get(file) or self.describe(file)

    def _describe_together(self, files: Collection[Path]) -> dict[Path, Description]:
        def work() -> dict[Path, Description]:
            described = {file: describe_file(file, self.device) for file in files}
            return {file: each for file, each in described.items() if not each.error}

        import_torch(self.device)
        return run_isolated(work, Limits(_SHARED_SECONDS, self.limits.memory_mb)).value or {}

    def describe(self, path: Path) -> Description:
        import_torch(self.device)
        # A limit meant for a hanging model should not also condemn a file that is slow to import.
        limits = Limits(max(self.limits.seconds, 30), self.limits.memory_mb)
        result = run_isolated(partial(describe_file, path, self.device), limits)
        return result.value or Description(error=f"{path}: importing it {result.failure}")

    def run(self, path: Path, request: CellRequest, *, worth_warming: bool = False) -> Cell:
        return self.run_work(partial(run_file, path, request), request, worth_warming=worth_warming)

    def run_work(
        self, work: Callable[[], Cell], request: CellRequest, *, worth_warming: bool = False
    ) -> Cell:
        """Where cells cannot fork, `work` has to be picklable."""
        self.warm([request.pipeline] if worth_warming else [])
        start = time.monotonic()
        with closing(self.begin(work)) as process:
            return as_cell(process.result(), request, start)

    def begin(self, work: Callable[[], T]) -> Confined[T]:
        prepared = partial(_prepared, self.device, work)
        return Confined(prepared, self.limits, "fork" if self.forks else "fresh")

    def warm(self, pipelines: Iterable[str]) -> None:
        """Pay here for what every fork would pay for again. On CUDA that is only the imports."""
        import_torch(self.device)
        if forks_at_all(self.device):  # compiling anything would initialise a GPU that is visible
            for pipeline in pipelines:
                warm(pipeline)

    @property
    def forks(self) -> bool:
        if self.device == "cuda" and forks_at_all("cpu"):
            return run_isolated(_can_use_cuda, Limits()).value is True
        return forks_at_all(self.device)


def _can_use_cuda() -> bool:
    """Whether this fork can use CUDA, which it cannot if its parent has so much as counted GPUs."""
    import torch

    return not torch.cuda._is_in_bad_fork()


def _prepared(device: str, work: Callable[[], T]) -> T:
    import_torch(device)
    from conformance.capture.settings import prepare_process

    prepare_process(device)
    return work()


def as_cell(result: Isolated[Cell], request: CellRequest, start: float) -> Cell:
    reason = f"the cell {result.failure}"
    lost = Cell(request.case, request.pipeline, Status.ERROR, reason=reason, output=result.output)
    return replace(result.value or lost, seconds=round(time.monotonic() - start, 2))
