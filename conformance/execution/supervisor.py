"""The one place that starts processes for functions, waits for their results, and ends them.

It does not use multiprocessing's processes: those run the caller's script again in a fresh
interpreter, and cannot be started from a pool's worker.
"""

import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import dataclass
from itertools import chain
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Literal, NoReturn, TypeVar

import psutil

from conformance.basics.notes import listening, tell

T = TypeVar("T")

Start = Literal["fork", "clean fork", "fresh"]
"""A clean fork has none of this thread's own state, such as torch's modes and OpenMP's pool.
A fresh interpreter has nothing of this process, and its function has to be picklable."""

POLL_SECONDS = 0.1
_FRESH = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m._serve_fresh()"

_own_start: Start = "fork"


@dataclass
class Child:
    process: psutil.Process
    connection: Connection
    done: bool = False
    result: Any = None

    def give(self, work: Callable[[], object]) -> None:
        """Another function, which has to be picklable, for a child that is done."""
        self.done, self.result = False, None
        with suppress(OSError):  # it has died already, which the next look at it shows
            self.connection.send_bytes(pickle.dumps(work))

    def has_ended(self, within: float = 0) -> bool:
        with suppress(psutil.TimeoutExpired):
            self.process.wait(within)
            return True
        return False


class DiedError(Exception):
    """A child ended, or closed its connection, before all had their results."""

    def __init__(self, index: int, code: int | None) -> None:
        super().__init__(index, code)
        self.index = index
        self.code = code  # its exit status, or minus a signal; None if it lives on


def own_start() -> Start:
    """How this process was started. One that could not be forked cannot fork either."""
    return _own_start


def supervise(
    works: Sequence[Callable[[], T]], start: Start, inspect: Callable[[Sequence[Child]], None]
) -> list[T]:
    """The result of each function, from a process of its own. No process is left afterwards.

    `inspect` is called ten times a second and after each result. It raises to end them all.
    """
    with ExitStack() as stack:
        children = []
        for work in works:
            children.append(start_child(work, start))
            stack.callback(end_child, children[-1])
        while not all(each.done for each in children):
            listen(children)
            inspect(children)
        return [each.result for each in children]


def require_alive(children: Sequence[Child]) -> None:
    for index, child in enumerate(children):
        if child.has_ended():
            raise DiedError(index, child.process.wait())


def listen(children: Sequence[Child], seconds: float = POLL_SECONDS) -> None:
    """Take one note or result from each child that has sent any by then."""
    ready = wait([each.connection for each in children], seconds)
    if not ready:
        require_alive(children)  # a process under a dead one can keep its connection open
    for index, child in enumerate(children):
        if child.connection not in ready:
            continue
        try:
            is_result, value = pickle.loads(child.connection.recv_bytes())
        except (EOFError, OSError):
            raise DiedError(index, child.process.wait() if child.has_ended(5) else None) from None
        if is_result:
            child.done, child.result = True, value
        else:
            tell(value)


def end_child(child: Child) -> None:
    with suppress(psutil.NoSuchProcess):
        child.process.kill()
    child.process.wait()
    child.connection.close()


def start_child(work: Callable[[], object], start: Start) -> Child:
    ours, theirs = Pipe()
    with theirs:
        if start == "fresh":
            return Child(_launch(pickle.dumps(work), ours, theirs), ours)
        if start == "fork":
            return Child(_fork(work, ours, theirs), ours)
        with ThreadPoolExecutor(1) as thread:  # torch's config is in the context
            forked = thread.submit(copy_context().run, _fork, work, ours, theirs)
            return Child(forked.result(), ours)


def _fork(work: Callable[[], object], ours: Connection, theirs: Connection) -> psutil.Process:
    _flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads; see caller.py
        pid = os.fork()
    if not pid:
        ours.close()
        _serve(work, theirs, "fork")
    return psutil.Process(pid)


def _launch(work: bytes, ours: Connection, theirs: Connection) -> psutil.Process:
    flags = ["-B"] * sys.dont_write_bytecode
    command = [sys.executable, *flags, "-c", _FRESH, str(theirs.fileno()), *map(str, sys.path)]
    process = psutil.Popen(command, pass_fds=[theirs.fileno()])
    theirs.close()
    with suppress(OSError):  # it has died already, which the first look at it shows
        ours.send_bytes(work)
    return process


def _serve_fresh() -> NoReturn:
    connection = Connection(int(sys.argv[1]))
    del sys.argv[1:]
    _serve(lambda: pickle.loads(connection.recv_bytes())(), connection, "fresh")


def _serve(work: Callable[[], object], connection: Connection, start: Start) -> NoReturn:
    global _own_start
    _own_start, status = start, 1

    def send(is_result: bool, value: object) -> None:
        _flush()
        # Not `send`, under which torch would pass tensors through shared memory.
        connection.send_bytes(pickle.dumps((is_result, value)))

    try:
        with listening(object, lambda note: send(False, note)):
            # It stays until it is ended: a rank that left would cut off the others' collectives.
            for each in chain([work], _further_work(connection)):
                send(True, each())
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)  # never back into the parent's code, or into its exit handlers


def _further_work(connection: Connection) -> Iterator[Callable[[], object]]:
    with suppress(EOFError):
        while True:
            yield pickle.loads(connection.recv_bytes())


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
