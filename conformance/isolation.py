"""Running a function in a process that cannot harm or outlive the one that asked."""

import faulthandler
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil

T = TypeVar("T")

_KEPT_OUTPUT = 4000  # bytes, from the end
_LARGEST_OUTPUT = 64 * 1024 * 1024
_POLL_SECONDS = 0.1

# The leader of the child's process group. When its input closes, which happens even if we are
# killed outright, it kills the whole group: the child, and any compiler or rank under it.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


@dataclass(frozen=True)
class Limits:
    seconds: float = 300
    memory_mb: int | None = None


@dataclass(frozen=True)
class Isolated(Generic[T]):
    value: T | None
    failure: str | None  # how the process ended, if it gave no value
    output: str


def run_isolated(work: Callable[[], T], limits: Limits, *, fork: bool = True) -> Isolated[T]:
    """With `fork=False` the child is a fresh interpreter, and `work` has to be picklable."""
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    with (
        tempfile.NamedTemporaryFile(prefix="conformance-", suffix=".log") as log,
        subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard,
        receiver,
    ):
        assert guard.stdin is not None
        inherited = guard.stdin.fileno() if fork else None
        child = context.Process(target=_child, args=(work, sender, guard.pid, inherited, log.name))
        child.start()
        sender.close()
        try:
            value, failure = _await(child, receiver, limits, log.name)
        finally:
            child.kill()
            guard.stdin.close()
            child.join()
        log.seek(max(0, os.fstat(log.fileno()).st_size - _KEPT_OUTPUT))
        return Isolated(value, failure, log.read().decode(errors="replace"))


def _child(
    work: Callable[[], object], sender: Connection, group: int, inherited: int | None, log: str
) -> None:
    os.setpgid(0, group)
    if inherited is not None:
        os.close(inherited)  # or the guard would wait for us too
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = os.fdopen(output, "w", 1, "utf-8", "backslashreplace")
    sys.dont_write_bytecode = True
    faulthandler.enable(sys.stderr, all_threads=False)
    _forget_pytest()
    sender.send(work())


def _forget_pytest() -> None:
    """pytest's log handlers raise on a malformed message, and its filters can on a warning."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in list(getattr(logger, "handlers", ())):
            if isinstance(logger, logging.Logger) and type(handler).__module__.startswith(
                "_pytest"
            ):
                logger.removeHandler(handler)
    warnings.resetwarnings()


def _await(child: Any, receiver: Connection, limits: Limits, log: str) -> tuple[Any, str | None]:
    deadline = time.monotonic() + limits.seconds
    while not wait([receiver], _POLL_SECONDS) and child.is_alive():
        if time.monotonic() > deadline:
            return None, f"timed out after {limits.seconds:g} s"
        if limits.memory_mb and _resident_mb(child.pid) > limits.memory_mb:
            return None, f"exceeded the memory limit of {limits.memory_mb} MB"
        if Path(log).stat().st_size > _LARGEST_OUTPUT:
            return None, f"printed more than {_LARGEST_OUTPUT >> 20} MB of output"
    try:
        if receiver.poll():
            return receiver.recv(), None
    except (EOFError, OSError):
        child.join(5)
    return None, _how_it_ended(child.exitcode)


def _how_it_ended(code: int | None) -> str:
    if code is not None and code < 0:
        return f"crashed with {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    return f"exited with status {code} before it had a result"


def _resident_mb(pid: int) -> float:
    return float(psutil.Process(pid).memory_info().rss) / 2**20
