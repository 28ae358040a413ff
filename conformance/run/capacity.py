"""How many cells this machine can run at once."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_WORKER_MB = {"cpu": 1024, "cuda": 4096}  # of the host's memory, for a worker and its cell
_WORKER_GPU_MB = 2048  # a CUDA context, the libraries' workspaces and a small model
_FREE_ON_GPU = "import torch; print(torch.cuda.mem_get_info()[0] >> 20)"


def default_workers(device: str, worker_mb: float | None = None) -> int:
    """Count the workers that fit this process's cores and memory, and the GPU's memory."""
    room = [usable_cores(), usable_mb() / (worker_mb or _WORKER_MB[device])]
    if device == "cuda":
        room.append(_free_gpu_mb() / _WORKER_GPU_MB)
    return max(1, int(min(room)))


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that this process may use, within any control group's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_read_numbers(root, "cpu", "cpu.max"),
        *_read_numbers(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min(
        [allowed or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)]
    )


def usable_mb(root: Path = Path("/")) -> float:
    """Return the free memory within any control group's limit. Page cache counts as free."""
    free = [psutil.virtual_memory().available]
    for limit, held in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
        for folder in _find_groups(root, "memory"):
            with suppress(OSError, ValueError, KeyError):  # no such limit here, or "max"
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free.append(int((folder / limit).read_text()) - int(usage[held]))
    return min(free) / 2**20


def _read_numbers(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    for folder in _find_groups(root, controller):
        with suppress(OSError, ValueError):  # no such limit here, or "max"
            yield [int(word) for file in files for word in (folder / file).read_text().split()]


def _find_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's control groups, of either version, and all above them."""
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                for folder in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / controllers / folder


def _free_gpu_mb() -> int:
    """The first visible GPU's free memory, asked in another process so that this one can fork."""
    command = [sys.executable, "-c", _FREE_ON_GPU]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return int(printed[-1]) if printed and printed[-1].isdigit() else 0
