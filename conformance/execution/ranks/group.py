"""One process per rank. They stay in the cell's process group, so they cannot outlive the cell."""

import math
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from conformance.basics.errors import InputError, UnsupportedError
from conformance.execution.supervisor import Child, DiedError, own_start, require_alive, supervise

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


def run_ranks(work: Callable[[Rank], T], count: int) -> list[T]:
    """Each rank's result. The first rank to raise or die ends them all.

    Ranks start in the way that their cell did. If that was no fork, `work` has to be picklable.
    """
    with tempfile.TemporaryDirectory(prefix="conformance-ranks-") as folder:
        ranks = [Rank(index, count, str(Path(folder, "store"))) for index in range(count)]
        works = [partial(_result_or_error, work, rank) for rank in ranks]
        try:
            return supervise(works, own_start(), _Lockstep(ranks).inspect)
        except DiedError as death:
            raise InputError(f"{ranks[death.index]} {_how_it_died(death.code)}") from None


def _result_or_error(work: Callable[[Rank], object], rank: Rank) -> Any:
    try:
        return work(rank)
    except InputError as error:
        return InputError(f"on {rank}: {error}")
    except (UnsupportedError, MemoryError) as error:
        return error
    except Exception:
        return RuntimeError(f"on {rank}:\n{traceback.format_exc()}")


class _Lockstep:
    """Raises a rank's error, and gives up on one that lags."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self._ranks = ranks
        self._began, self._deadline = time.monotonic(), math.inf
        self._finished = 0

    def inspect(self, children: Sequence[Child]) -> None:
        for error in (each.result for each in children if isinstance(each.result, Exception)):
            # When a rank dies, the others' collectives raise. The death is the cause to report.
            time.sleep(0.5)
            require_alive(children)
            raise error
        done, now = [each.done for each in children], time.monotonic()
        if sum(done) > self._finished:
            self._finished = sum(done)
            self._deadline = now + max(_PATIENCE_SECONDS, now - self._began)
        if now > self._deadline:
            late = self._ranks[done.index(False)]
            raise InputError(f"{late} hung after rank {done.index(True)} had finished")


def _how_it_died(code: int | None) -> str:
    if code is None:
        return "closed its connection before it had a result"
    how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
    return f"died with {how}"
