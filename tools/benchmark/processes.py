"""Timing a Python command, and watching the memory of the processes under it."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

Row = tuple[str, str, str]  # what was measured, the figure, and its target


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float  # the largest resident size of any one Python process


def run_python(*args: str, **environment: str) -> Usage:
    start, peak = time.monotonic(), 0
    command = [sys.executable, *args]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(p.memory_info().rss for p in family if "python" in p.name()), 0)
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} exited with status {process.returncode}")
    return Usage(time.monotonic() - start, peak / 2**20)
