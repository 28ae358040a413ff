"""Running a function in a process that cannot harm or outlive the one that asked."""

import faulthandler
import logging
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil

from conformance.spec.limits import Limits

T = TypeVar("T")

_KEPT_OUTPUT = 4000  # bytes, from the end
_KEPT_FRAMES = 8  # of a crash or a hang, from the innermost
_LARGEST_OUTPUT = 64 * 1024 * 1024
_POLL_SECONDS = 0.1

# The leader of the child's process group. When its input closes, which happens even if we are
# killed outright, it removes the child's logs and kills the whole group: the child, and any
# compiler or rank under it.
_GUARD = ["/bin/sh", "-c", 'read line; /bin/rm -rf "$0"; kill -s KILL 0']


@dataclass(frozen=True)
class Isolated(Generic[T]):
    value: T | None
    failure: str | None  # how the process ended, if it gave no value
    output: str


def run_isolated(work: Callable[[], T], limits: Limits, *, fork: bool = True) -> Isolated[T]:
    """With `fork=False` the child is a fresh interpreter, and `work` has to be picklable."""
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    logs = _Logs.create()
    with (
        subprocess.Popen([*_GUARD, logs.folder], stdin=subprocess.PIPE, process_group=0) as guard,
        receiver,
    ):
        assert guard.stdin is not None
        inherited = guard.stdin.fileno() if fork else None
        child = context.Process(target=_child, args=(work, sender, guard.pid, inherited, logs))
        child.start()
        sender.close()
        try:
            value, failure = _await(child, receiver, limits, logs)
            return Isolated(value, failure, logs.ending())
        finally:
            child.kill()
            guard.stdin.close()
            child.join()


@dataclass(frozen=True)
class _Logs:
    """What the child prints, and where it was if it crashed or hung."""

    folder: Path

    @classmethod
    def create(cls) -> "_Logs":
        logs = cls(Path(tempfile.mkdtemp(prefix="conformance-")))
        logs.output.touch()
        logs.stack.touch()
        return logs

    @property
    def output(self) -> Path:
        return self.folder / "output"

    @property
    def stack(self) -> Path:
        return self.folder / "stack"

    def ending(self) -> str:
        with self.output.open("rb") as output:
            output.seek(max(0, self.output.stat().st_size - _KEPT_OUTPUT))
            printed = output.read(_KEPT_OUTPUT).decode(errors="replace")
        stack = self.stack.read_text(errors="replace").splitlines()
        frames = [line for line in stack if line.startswith("  File ")][:_KEPT_FRAMES]
        where = ["", "It was here (innermost first):", *frames] if frames else []
        return printed + "\n".join(where)


def _child(
    work: Callable[[], object], sender: Connection, group: int, inherited: int | None, logs: _Logs
) -> None:
    os.setpgid(0, group)
    if inherited is not None:
        os.close(inherited)  # or the guard would wait for us too
    output = os.open(logs.output, os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = os.fdopen(output, "w", 1, "utf-8", "backslashreplace")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file is as large as torch
    stack = os.open(logs.stack, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False, chain=True)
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


def _await(child: Any, receiver: Connection, limits: Limits, logs: _Logs) -> tuple[Any, str | None]:
    deadline = time.monotonic() + limits.seconds
    while True:
        ended = wait([receiver], _POLL_SECONDS) or not child.is_alive()
        # Also once it has ended, or the verdict on a flood would depend on when we looked.
        if logs.output.stat().st_size > _LARGEST_OUTPUT:
            return None, f"printed more than {_LARGEST_OUTPUT >> 20} MB of output"
        if ended:
            return _result(child, receiver)
        if time.monotonic() > deadline:
            os.kill(child.pid, signal.SIGUSR1)  # it writes its stack, and dies
            child.join(1)
            return None, f"timed out after {limits.seconds:g} s"
        if limits.memory_mb and _resident_mb(child.pid) > limits.memory_mb:
            return None, f"exceeded the memory limit of {limits.memory_mb} MB"


def _result(child: Any, receiver: Connection) -> tuple[Any, str | None]:
    try:
        if receiver.poll():
            return receiver.recv(), None
    except (EOFError, OSError):
        child.join(5)
    return None, _how_it_ended(child.exitcode)


def _how_it_ended(code: int | None) -> str:
    if code is None:
        return "closed the pipe for its result"
    if code >= 0:
        return f"exited with status {code} before it had a result"
    names = {each.value: each.name for each in signal.Signals}
    return f"crashed with {names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"


def _resident_mb(pid: int) -> float:
    """Of the process, and of the ranks and compilers under it."""
    total = 0
    with suppress(psutil.NoSuchProcess):  # one has just ended; the next sample counts the rest
        process = psutil.Process(pid)
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total / 2**20
