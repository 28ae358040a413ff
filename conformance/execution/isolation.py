"""Running a function in a process that cannot harm or outlive the one that asked."""

import faulthandler
import gc
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Generic, TypeVar

import psutil

from conformance.basics.notes import listening
from conformance.execution.devices import require_posix
from conformance.execution.groups import members, without_unfinished_libraries
from conformance.execution.supervisor import (
    POLL_SECONDS,
    Child,
    DiedError,
    Start,
    end_child,
    listen,
    start_child,
)
from conformance.spec.limits import Limits

T = TypeVar("T")

_KEPT_OUTPUT = 4000  # bytes, from the end
_KEPT_FRAMES = 8  # of a crash or a hang, from the innermost
_LARGEST_OUTPUT = 64 * 1024 * 1024

# The leader of the child's process group. When its input closes, which happens even if we are
# killed outright, it removes the child's logs and kills the whole group: the child, and any
# compiler or rank under it.
_GUARD = ["/bin/sh", "-c", 'read line; /bin/rm -rf "$0"; kill -s KILL 0']
_guard_inputs: set[IO[bytes]] = set()


@dataclass(frozen=True)
class Isolated(Generic[T]):
    value: T | None
    failure: str | None  # how the process ended, if it gave no value
    output: str


def run_isolated(work: Callable[[], T], limits: Limits, *, start: Start = "fork") -> Isolated[T]:
    with closing(Confined(work, limits, start)) as process:
        return process.result()


class Confined(Generic[T]):
    """A function at work in a process group of its own, which lasts until it is closed.

    The function can `tell` other `Limits`, which then count from that moment.
    """

    def __init__(self, work: Callable[[], T], limits: Limits, start: Start) -> None:
        require_posix()
        self._logs = _Logs.create()
        self._warden = _Warden(self._logs, limits)
        with ExitStack() as stack:
            self._group = stack.enter_context(_guarded_group(self._logs))
            self._child = start_child(partial(_confined, work, self._group, self._logs), start)
            stack.callback(end_child, self._child)
            self.close = stack.pop_all().close

    def give(self, work: Callable[[], T], limits: Limits) -> None:
        """Once it has given a value, another function, which has to be picklable."""
        self._logs.clear()
        self._warden.allow(limits)
        self._child.give(work)

    def result(self) -> Isolated[T]:
        while (result := self.poll(POLL_SECONDS)) is None:
            pass
        return result

    def poll(self, seconds: float = 0) -> Isolated[T] | None:
        """Call it ten times a second, which holds the process to its limits, until it answers."""
        logs, child = self._logs, self._child
        try:
            with listening(Limits, self._warden.allow):
                listen([child], seconds)
            self._warden.inspect(child)
        except DiedError as death:
            return Isolated(None, logs.flood() or _how_it_ended(death.code), logs.ending())
        except _PastLimitError as error:
            return Isolated(None, str(error), logs.ending())
        return Isolated(child.result, None, logs.ending()) if child.done else None

    def fileno(self) -> int:
        """For waiting on several at once."""
        return self._child.connection.fileno()

    def resident_mb(self) -> float:
        return _resident_mb(self._child.process)

    def has_left_processes(self) -> bool:
        return bool(members(self._group) - {self._group, self._child.process.pid})


@contextmanager
def _guarded_group(logs: "_Logs") -> Iterator[int]:
    command = [*_GUARD, str(logs.folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as guard:
        assert guard.stdin is not None
        _guard_inputs.add(guard.stdin)
        try:
            yield guard.pid
        finally:
            _guard_inputs.discard(guard.stdin)
            with without_unfinished_libraries(guard.pid):
                with suppress(BrokenPipeError):  # a line too: another fork may hold it open
                    os.write(guard.stdin.fileno(), b"\n")
                guard.wait()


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

    def clear(self) -> None:
        os.truncate(self.output, 0)
        os.truncate(self.stack, 0)

    def flood(self) -> str | None:
        too_much = self.output.stat().st_size > _LARGEST_OUTPUT
        return f"printed more than {_LARGEST_OUTPUT >> 20} MB of output" if too_much else None

    def ending(self) -> str:
        with self.output.open("rb") as output:
            output.seek(max(0, self.output.stat().st_size - _KEPT_OUTPUT))
            printed = output.read(_KEPT_OUTPUT).decode(errors="replace")
        stack = self.stack.read_text(errors="replace").splitlines()
        frames = [line for line in stack if line.startswith("  File ")][:_KEPT_FRAMES]
        where = ["", "It was here (innermost first):", *frames] if frames else []
        return printed + "\n".join(where)


def _confined(work: Callable[[], T], group: int, logs: _Logs) -> T:
    import resource  # only POSIX has it

    os.setpgid(0, group)
    while _guard_inputs:  # a fork has inherited them, and the guards would wait for it too
        _guard_inputs.pop().close()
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
    return work()


def _forget_pytest() -> None:
    """pytest's log handlers raise on a malformed message, and its filters can on a warning.

    Hypothesis times each collection into a global, which would look like a cell's leavings.
    """
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in list(getattr(logger, "handlers", ())):
            if isinstance(logger, logging.Logger) and _is_from(handler, "_pytest"):
                logger.removeHandler(handler)
    warnings.resetwarnings()
    gc.callbacks[:] = [each for each in gc.callbacks if not _is_from(each, "hypothesis")]


def _is_from(value: object, package: str) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == package


class _PastLimitError(Exception):
    pass


class _Warden:
    """Holds a child to its limits."""

    def __init__(self, logs: _Logs, limits: Limits) -> None:
        self._logs = logs
        self.allow(limits)

    def allow(self, limits: Limits) -> None:
        self._limits, self._deadline = limits, time.monotonic() + limits.seconds

    def inspect(self, child: Child) -> None:
        limits = self._limits
        # Also once it is done, or the verdict on a flood would depend on when we looked.
        if flood := self._logs.flood():
            raise _PastLimitError(flood)
        if child.done:
            return
        if time.monotonic() > self._deadline:
            with suppress(psutil.NoSuchProcess):
                child.process.send_signal(signal.SIGUSR1)  # it writes its stack, and dies
            child.has_ended(within=1)
            raise _PastLimitError(f"timed out after {limits.seconds:g} s")
        if limits.memory_mb and _resident_mb(child.process) > limits.memory_mb:
            raise _PastLimitError(f"exceeded the memory limit of {limits.memory_mb} MB")


def _how_it_ended(code: int | None) -> str:
    if code is None:
        return "closed the pipe for its result"
    if code >= 0:
        return f"exited with status {code} before it had a result"
    names = {each.value: each.name for each in signal.Signals}
    return f"crashed with {names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"


def _resident_mb(process: psutil.Process) -> float:
    """Of the process, and of the ranks and compilers under it."""
    total = 0
    with suppress(psutil.NoSuchProcess):  # one has just ended; the next sample counts the rest
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total / 2**20
