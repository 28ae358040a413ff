"""Time a Python command, or watch the memory of the processes under it."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

import psutil

from conformance.data.options import Limits
from conformance.run.isolation import run_isolated

T = TypeVar("T")
Row = tuple[str, str, str]  # what was measured, the figure, and its target


@dataclass(frozen=True)
class Usage:
    seconds: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s"


def run_python(*args: str) -> Usage:
    start = time.monotonic()
    with _running_python(*args) as (process, output):
        process.wait()
        seconds = time.monotonic() - start
        output.seek(0)
        return Usage(seconds, output.read())


def measure_peak_mb(*args: str) -> float:
    """Run a Python command, and return the largest resident size of any one of its processes."""
    peak = 0
    with _running_python(*args) as (process, _output):
        while process.poll() is None:
            peak = max(peak, _peak_kb(psutil.Process(process.pid)))
            time.sleep(0.5)
    return peak / 1024


@contextmanager
def _running_python(*args: str) -> Iterator[tuple[subprocess.Popen[bytes], IO[str]]]:
    """Yield the process and the file of its output. End the benchmark if the process fails."""
    command = [sys.executable, *args]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            yield process, output
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{output.read()[-4000:]}\n{' '.join(command)} failed")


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
