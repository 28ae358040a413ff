"""Time a Python command, and watch the memory of the processes under it."""

import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil

from conformance.data.options import Limits
from conformance.run.isolation import run_isolated

T = TypeVar("T")
Row = tuple[str, str, str]  # what was measured, the figure, and its target


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float  # the largest resident size of any one Python process
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s"


def run_python(*args: str) -> Usage:
    start, peak = time.monotonic(), 0
    command = [sys.executable, *args]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        psutil.Popen(command, stdout=output, stderr=output) as process,
    ):
        while True:
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)  # not oftener: looking takes time from what is measured
                break
            peak = max(peak, _peak_kb(process))
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise SystemExit(f"{text[-4000:]}\n{' '.join(command)} failed")
    return Usage(time.monotonic() - start, peak / 1024, text)


def _peak_kb(process: psutil.Process) -> int:
    """Return the largest peak size of any Python process, as the kernel has recorded it."""
    peaks = [0]
    with suppress(psutil.NoSuchProcess, OSError):
        for member in (process, *process.children(recursive=True)):
            if "python" in member.name():
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", status))
    return max(peaks)


def time_in_turns(commands: Sequence[Sequence[str]], turns: int) -> list[Usage]:
    """Run the commands in turns, and return each one's fastest run. Noise only adds time."""
    runs = [[run_python(*command) for command in commands] for _ in range(turns)]
    return [min(repeats, key=lambda run: run.seconds) for repeats in zip(*runs, strict=True)]


def call_in_fork(work: Callable[[int], T], size: int) -> T:
    result = run_isolated(partial(work, size), Limits(3600))
    if result.value is None:
        raise SystemExit(f"the measurement {result.failure}\n{result.output}")
    return result.value
