"""Running the watched program as `python` would."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress

from conformance.run.watch.reporting import Watch

_PATIENCE = 0.5  # seconds for which a signal to the whole group may take to arrive
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_BYSTANDER = "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); sys.stdin.read()"


def run_program(arguments: Sequence[str], watch: Watch) -> int:
    """Run Python with these arguments under the watch, with our own input, output and signals.

    Returns its exit status, which is negative for a signal.
    """
    command = [sys.executable, *arguments]
    with watch.running():
        program = subprocess.Popen(command, env=os.environ | watch.variables(), close_fds=False)
        with closing(_Forwarder(program)):
            return program.wait()


class _Forwarder:
    """Hands our signals on to the program, unless it has got them too, as it does Ctrl-C.

    An idle process beside us tells which: only a signal to the whole group ends it.
    """

    def __init__(self, program: subprocess.Popen[bytes]) -> None:
        self._program = program
        self._bystander = self._new_bystander()
        numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
        heeded = (number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN)
        self._handlers = {number: signal.signal(number, self._forward) for number in heeded}

    @staticmethod
    def _new_bystander() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-I", "-S", "-c", _BYSTANDER]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def _forward(self, number: int, _frame: object) -> None:
        try:
            self._bystander.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.kill(self._program.pid, number)
        else:
            self._bystander = self._new_bystander()

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._bystander.communicate()
