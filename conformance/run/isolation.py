"""Starting, watching and outcome processes. Runs, audits and ranks all do it through `Process`.

How it works. A `Process` calls a function in a fork or in a fresh interpreter (see `child.py`),
which sends back its notes and then its result through a pipe. `wait` is the only polling loop: it
reads the pipes, and ten times a second it checks each process's time, memory and output. Each
process lives in a process group that is led by a guard, a shell that kills the group as soon as
its input closes. Only the parent holds that input, so it closes however the parent ends.

What always holds:
- Nothing that the function does raises in the parent. A crash, an exit or a limit that was passed
  is the `failure` of its `ProcessResult`.
- No process outlives `close` or its parent, and neither does any process in its group.
- A process that has sent its result stays until it is closed. It can take another function, and
  as a rank it does not cut off the collectives of the others.

`multiprocessing.Process` would not do: it runs the caller's script again in a fresh interpreter,
and cannot be started from a pool's worker.
"""

import math
import os
import pickle
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import connection
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import psutil

from conformance.data.messages import notify
from conformance.data.options import Limits
from conformance.run import child
from conformance.run.devices import require_posix

T = TypeVar("T")

Start = Literal["fork", "fresh"]
"""A fresh interpreter has nothing of this process, and its function has to be picklable."""

_POLL_SECONDS = 0.1
_LARGEST_OUTPUT = 64 * 2**20
_KEPT_OUTPUT = 4000  # bytes, from the end
_KEPT_FRAMES = 8  # of a crash or a hang, from the innermost
_GUARD = ["/bin/sh", "-c", 'read line; /bin/rm -rf "$0"; kill -s KILL 0']  # $0 holds the logs


@dataclass(frozen=True)
class ProcessResult(Generic[T]):
    """How a function that ran in another process ended."""

    value: T | None
    failure: str | None  # why there is no value, such as "timed out after 3 s"
    output: str  # the end of what it printed, and where it was if it crashed or hung
    seconds: float


class Process(Generic[T]):
    """A function that runs in a process of its own.

    Its notes go to the listeners around `wait`. A note of `Limits` replaces its limits, and the
    time counts from then.
    """

    def __init__(self, work: Callable[[], T], limits: Limits, start: Start) -> None:
        require_posix()
        self.outcome: ProcessResult[T] | None = None
        self._began = time.monotonic()
        self._set_limits(limits)
        with ExitStack() as stack:
            self._group = stack.enter_context(_guarded_group())
            launch = child.fork if start == "fork" else child.spawn
            self._process, self._pipe = launch(work, self._group)
            stack.callback(self._kill)
            self.close = stack.pop_all().close

    def submit(self, work: Callable[[], T], limits: Limits) -> None:
        """Run another function, which has to be picklable, once this one has returned a value."""
        self.outcome, self._began = None, time.monotonic()
        self._set_limits(limits)
        os.truncate(self._group.output, 0)
        child.send(self._pipe, work)

    def result(self) -> ProcessResult[T]:
        """Wait until the function has ended."""
        wait([self])
        assert self.outcome is not None
        return self.outcome

    def resident_mb(self) -> float:
        """The memory of the process, and of the ranks and compilers under it."""
        total = 0
        with suppress(psutil.NoSuchProcess):  # one has just ended; the next sample counts the rest
            for process in (self._process, *self._process.children(recursive=True)):
                total += process.memory_info().rss
        return total / 2**20

    def _set_limits(self, limits: Limits) -> None:
        self._limits, self._deadline = limits, time.monotonic() + limits.seconds

    def _check(self) -> None:
        """Take one message if there is any, and set `outcome` if the function has ended."""
        # A process under a dead one can keep its pipe open, so a silent pipe proves nothing.
        has_ended = self._has_ended(within=0)
        if self._pipe.poll():
            self._receive()
        elif has_ended:
            self._finish(failure=_describe_exit(self._process.wait()))
        if self.outcome is None and (failure := self._check_output_size() or self._check_limits()):
            self._finish(failure=failure)

    def _receive(self) -> None:
        try:
            message = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            status = self._process.wait() if self._has_ended(within=5) else None
            self._finish(failure=_describe_exit(status))
            return
        if isinstance(message, child.Result):
            self._finish(value=message.value)
        elif isinstance(message, Limits):
            self._set_limits(message)
        else:
            notify(message)

    def _check_limits(self) -> str | None:
        limits = self._limits
        if time.monotonic() > self._deadline:
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(signal.SIGUSR1)  # it writes its stack, and dies
            self._has_ended(within=1)
            return f"timed out after {limits.seconds:g} s"
        if limits.memory_mb and self.resident_mb() > limits.memory_mb:
            return f"exceeded the memory limit of {limits.memory_mb} MB"
        return None

    def _check_output_size(self) -> str | None:
        too_much = self._group.output.stat().st_size > _LARGEST_OUTPUT
        return f"printed more than {_LARGEST_OUTPUT >> 20} MB of output" if too_much else None

    def _finish(self, value: T | None = None, failure: str | None = None) -> None:
        # Even with a value, or the verdict on a flood would depend on when we looked.
        failure = self._check_output_size() or failure
        seconds = time.monotonic() - self._began
        self.outcome = ProcessResult(
            None if failure else value, failure, _read_tail(self._group), seconds
        )

    def _has_ended(self, within: float) -> bool:
        with suppress(psutil.TimeoutExpired):
            self._process.wait(within)
            return True
        return False

    def _kill(self) -> None:
        """Kill the process itself, which may not have joined its group yet."""
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._pipe.close()


def wait(
    processes: Collection[Process[Any]],
    until: Callable[[], object] = lambda: False,
    seconds: float = math.inf,
) -> None:
    """Watch the processes until all have ended, `until()` is true, or the time is up."""
    deadline = time.monotonic() + seconds
    while running := [process for process in processes if process.outcome is None]:
        if until() or time.monotonic() > deadline:
            return
        connection.wait([process._pipe for process in running], _POLL_SECONDS)
        for process in running:
            process._check()


def run_isolated(
    work: Callable[[], T], limits: Limits, *, start: Start = "fork"
) -> ProcessResult[T]:
    """Call the function in a process of its own, and end that process."""
    with closing(Process(work, limits, start)) as process:
        return process.result()


@contextmanager
def _guarded_group() -> Iterator[child.Group]:
    logs = Path(tempfile.mkdtemp(prefix="conformance-"))
    with subprocess.Popen([*_GUARD, logs], stdin=subprocess.PIPE, process_group=0) as guard:
        assert guard.stdin is not None
        child.closed_in_forks.add(guard.stdin)
        try:
            group = child.Group(guard.pid, logs / "output", logs / "stack")
            group.output.touch()
            group.stack.touch()
            yield group
        finally:
            child.closed_in_forks.discard(guard.stdin)
            with suppress(BrokenPipeError):  # a line too, as a fork of the caller's may hold it
                os.write(guard.stdin.fileno(), b"\n")


def _read_tail(group: child.Group) -> str:
    with group.output.open("rb") as output:
        output.seek(max(0, group.output.stat().st_size - _KEPT_OUTPUT))
        printed = output.read(_KEPT_OUTPUT).decode(errors="replace")
    stack = group.stack.read_text(errors="replace").splitlines()
    frames = [line for line in stack if line.startswith("  File ")][:_KEPT_FRAMES]
    where = ["", "It was here (innermost first):", *frames] if frames else []
    return printed + "\n".join(where)


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "closed the pipe for its result"
    if status >= 0:
        return f"exited with status {status} before it had a result"
    names = {member.value: member.name for member in signal.Signals}
    return f"crashed with {names.get(-status, f'signal {-status}')} ({signal.strsignal(-status)})"
