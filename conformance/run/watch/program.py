"""Running the watched program as `python` would, and finding the children that escape the watch."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from conformance.run.watch.process import is_watched
from conformance.run.watch.reporting import Watch

_LOOK_EVERY = 0.5  # seconds; importing torch takes longer
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_BYSTANDER = "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); sys.stdin.read()"


@dataclass(frozen=True)
class Ended:
    """How the program ended."""

    status: int  # negative for a signal
    notes: tuple[str, ...]


def run_program(arguments: Sequence[str], watch: Watch) -> Ended:
    """Run Python with these arguments under the watch, with our own input, output and signals."""
    command = [sys.executable, *arguments]
    program = subprocess.Popen(command, env=os.environ | watch.variables(), close_fds=False)
    forwarder = _Forwarder(program)
    unwatched: dict[int, str] = {}
    while not _has_ended(program):
        unwatched |= _unwatched(program.pid, watch)
    forwarder.close()
    notes = (f"a child process that uses torch was not watched: {e}" for e in unwatched.values())
    return Ended(program.returncode, tuple(notes))


def _has_ended(program: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        program.wait(_LOOK_EVERY)
    return program.returncode is not None


def _unwatched(pid: int, watch: Watch) -> dict[int, str]:
    """Find the descendants that have loaded torch and have not signed in, with their commands."""
    found = {}
    with suppress(psutil.Error):
        for each in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error, AttributeError):  # not every system lists a process's files
                if not is_watched(watch.folder, each.pid) and _has_torch(each):
                    found[each.pid] = shlex.join(each.cmdline())
    # One that was just forked or started may have signed in meanwhile.
    return {k: v for k, v in found.items() if not is_watched(watch.folder, k)}


def _has_torch(process: psutil.Process) -> bool:
    return any("libtorch_python" in each.path for each in process.memory_maps())


class _Forwarder:
    """Hands our signals on to the program, unless it has got them too, as it does Ctrl-C.

    An idle process beside us tells which: only a signal to the whole group ends it.
    """

    def __init__(self, program: subprocess.Popen[bytes]) -> None:
        self._program = program
        self._bystander = self._new_bystander()
        numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
        heeded = (each for each in numbers if signal.getsignal(each) is not signal.SIG_IGN)
        self._handlers = {each: signal.signal(each, self._forward) for each in heeded}

    @staticmethod
    def _new_bystander() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-I", "-S", "-c", _BYSTANDER]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def _forward(self, number: int, _frame: object) -> None:
        try:
            self._bystander.wait(_LOOK_EVERY)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.kill(self._program.pid, number)
        else:
            self._bystander = self._new_bystander()

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._bystander.communicate()
