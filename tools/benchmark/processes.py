"""Timing a Python command, and watching the memory of the processes under it."""

import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

Row = tuple[str, str, str]  # what was measured, the figure, and its target


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float  # the largest resident size of any one Python process


def run_python(*args: str, **environment: str) -> Usage:
    start, peak = time.monotonic(), 0
    command = [sys.executable, *args]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        psutil.Popen(
            command, stdout=output, stderr=output, env=os.environ | environment
        ) as process,
    ):
        while process.poll() is None:
            peak = max(peak, _peak_kb(process))
            time.sleep(0.1)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{output.read()[-4000:]}\n{' '.join(command)} failed")
    return Usage(time.monotonic() - start, peak / 1024)


def _peak_kb(process: psutil.Process) -> int:
    """The kernel's high-water mark, so that a peak between two samples still counts."""
    peaks = [0]
    with suppress(psutil.NoSuchProcess, OSError):
        for each in (process, *process.children(recursive=True)):
            if "python" in each.name():
                status = Path(f"/proc/{each.pid}/status").read_text()
                peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", status))
    return max(peaks)
