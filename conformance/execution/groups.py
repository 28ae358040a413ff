"""Who is in a process group, and what killing them would leave half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil


def members(group: int) -> set[int]:
    """By group and not by parent, so that orphans count too."""
    return {pid for pid in psutil.pids() if _group_of(pid) == group}


def _group_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getpgid(pid)
    return None


@contextmanager
def without_unfinished_libraries(group: int) -> Iterator[None]:
    """Around killing the group: deletes each library that a compiler in it had begun to write.

    Inductor links straight into its cache, and every later run would try to load the stump.
    """
    started = dict(each for pid in members(group) for each in _libraries_of(pid))
    yield
    for library, since in started.items():
        with suppress(OSError):  # the compiler had not come to it
            if library.stat().st_mtime >= since:
                library.unlink()


def _libraries_of(pid: int) -> Iterator[tuple[Path, float]]:
    """The library that the process is to write, if any, and when the process started."""
    with suppress(psutil.Error):  # it has just ended
        process = psutil.Process(pid)
        for flag, value in pairwise(process.cmdline()):
            if flag == "-o" and value.endswith(".so"):
                yield Path(process.cwd(), value), process.create_time()
