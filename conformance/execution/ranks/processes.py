"""One process per rank. They stay in the cell's process group, so they cannot outlive the cell."""

import multiprocessing
import pickle
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from conformance.basics.errors import InputError, UnsupportedError

T = TypeVar("T")

_POLL_SECONDS = 0.1
# Ranks do the same work, so one that lags this far behind is in a collective that others skipped.
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Rank:
    index: int
    count: int
    store: str  # the file through which the ranks find one another

    def __str__(self) -> str:
        return f"rank {self.index} of {self.count}"


@dataclass(frozen=True)
class _Started:
    rank: Rank
    process: Any
    receiver: Connection


def run_ranks(work: Callable[[Rank], T], count: int, *, fork: bool) -> list[T]:
    """Each rank's result. The first rank to raise or die ends them all.

    With `fork=False` the ranks are fresh interpreters, and `work` has to be picklable.
    """
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    started: list[_Started] = []
    with tempfile.TemporaryDirectory(prefix="conformance-ranks-") as folder:
        try:
            for index in range(count):
                rank = Rank(index, count, str(Path(folder, "store")))
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_serve, args=(work, rank, sender))
                process.start()
                sender.close()
                started.append(_Started(rank, process, receiver))
            return _gather(started)
        finally:
            for each in started:
                each.process.kill()
            for each in started:
                each.process.join()
                each.receiver.close()


def _serve(work: Callable[[Rank], object], rank: Rank, sender: Connection) -> None:
    result: object
    try:
        result = work(rank)
    except InputError as error:
        result = InputError(f"on {rank}: {error}")
    except (UnsupportedError, MemoryError) as error:
        result = error
    except Exception:
        result = RuntimeError(f"on {rank}:\n{traceback.format_exc()}")
    # Not `send`, under which torch would pass tensors through shared memory.
    sender.send_bytes(pickle.dumps(result))
    # A rank that left now would cut off the others' last collective, and look dead.
    while True:
        signal.pause()


def _gather(started: Sequence[_Started]) -> list[Any]:
    results: dict[int, Any] = {}
    start, deadline = time.monotonic(), float("inf")
    while waiting := [each for each in started if each.rank.index not in results]:
        ready = wait([each.receiver for each in waiting], _POLL_SECONDS)
        _require_alive(started)
        for each in (each for each in waiting if each.receiver in ready):
            results[each.rank.index] = _receive(each, started)
            now = time.monotonic()
            deadline = now + max(_PATIENCE_SECONDS, now - start)
        if time.monotonic() > deadline:
            raise InputError(f"{waiting[0].rank} hung after rank {min(results)} had finished")
    return [results[each.rank.index] for each in started]


def _receive(sender: _Started, started: Sequence[_Started]) -> Any:
    try:
        result = pickle.loads(sender.receiver.recv_bytes())
    except (EOFError, OSError):
        sender.process.join(5)
        result = InputError(f"{sender.rank} closed its connection before it had a result")
    if isinstance(result, Exception):
        # When a rank dies, the others' collectives raise. The death is the cause to report.
        wait([each.process.sentinel for each in started], 5 * _POLL_SECONDS)
        _require_alive(started)
        raise result
    return result


def _require_alive(started: Sequence[_Started]) -> None:
    for each in started:
        if wait([each.process.sentinel], 0):
            each.process.join(5)  # its files close a moment before it has an exit status
        if (code := each.process.exitcode) is not None:
            how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            raise InputError(f"{each.rank} died with {how}")
