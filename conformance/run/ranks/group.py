"""Running a function in one process for each rank."""

import math
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from conformance.data.errors import InputError, UnsupportedError
from conformance.data.options import Limits
from conformance.run.forking import start_method
from conformance.run.isolation import Process, ProcessResult, wait

T = TypeVar("T")

# Ranks do the same work, so one that lags this far behind is in a collective that others skipped.
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Rank:
    index: int
    count: int
    store: str  # the file through which the ranks find one another

    def __str__(self) -> str:
        return f"rank {self.index} of {self.count}"


def run_ranks(work: Callable[[Rank], T], count: int, device: str) -> list[T]:
    """Return each rank's result. The first rank to raise or die ends them all."""
    with tempfile.TemporaryDirectory(prefix="conformance-ranks-") as folder, ExitStack() as stack:
        processes: dict[Rank, Process[Any]] = {}
        for index in range(count):
            rank = Rank(index, count, str(Path(folder, "store")))
            # The cell's own limits hold for all of its ranks.
            process = Process(partial(_call, work, rank), Limits(math.inf), start_method(device))
            processes[rank] = stack.enter_context(closing(process))
        _wait_for_ranks(processes)
        return [cast(T, process.result().value) for process in processes.values()]


def _call(work: Callable[[Rank], object], rank: Rank) -> Any:
    """Return the rank's result, or the error to raise for it."""
    try:
        return work(rank)
    except InputError as error:
        return InputError(f"on {rank}: {error}")
    except (UnsupportedError, MemoryError) as error:
        return error
    except Exception:
        return RuntimeError(f"on {rank}:\n{traceback.format_exc()}")


def _wait_for_ranks(processes: Mapping[Rank, Process[Any]]) -> None:
    """Wait until every rank has a result, and raise if one has died, raised or fallen behind."""

    def outcomes() -> dict[Rank, ProcessResult[Any]]:
        return {rank: process.outcome for rank, process in processes.items() if process.outcome}

    def deaths() -> list[Exception]:
        dead = ((rank, outcome) for rank, outcome in outcomes().items() if outcome.failure)
        return [
            InputError(f"{rank} {outcome.failure}\n{outcome.output}".strip())
            for rank, outcome in dead
        ]

    def errors() -> list[Exception]:
        raised = (outcome.value for outcome in outcomes().values())
        return deaths() + [value for value in raised if isinstance(value, Exception)]

    began = time.monotonic()
    wait(processes.values(), until=outcomes)
    wait(processes.values(), until=errors, seconds=max(_PATIENCE_SECONDS, time.monotonic() - began))
    if errors():
        # When a rank dies, the others' collectives raise. The death is the cause to report.
        wait(processes.values(), until=deaths, seconds=0.5)
        raise errors()[0]
    if late := [rank for rank in processes if rank not in outcomes()]:
        raise InputError(f"{late[0]} hung after rank {next(iter(outcomes())).index} had finished")
