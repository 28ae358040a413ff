"""Finding the child processes that use torch and have escaped the watch."""

import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from conformance.run.watch.spool import Spool

_LOOK_EVERY = 0.5  # seconds; importing torch takes longer


@contextmanager
def finding_escaped(spool: Spool) -> Iterator[dict[int, str]]:
    """Look at the children that start in this context, and collect the escaped ones' commands."""
    escaped: dict[int, str] = {}
    earlier, is_over = set(psutil.Process().children(recursive=True)), threading.Event()

    def look() -> None:
        while not is_over.wait(_LOOK_EVERY):
            for child in set(psutil.Process().children(recursive=True)) - earlier:
                with suppress(psutil.Error, AttributeError):  # not every system lists files
                    # Asked twice, as one that was just forked may sign in meanwhile.
                    if all(test(child) for test in (is_unwatched, _has_torch, is_unwatched)):
                        escaped[child.pid] = shlex.join(child.cmdline())

    def is_unwatched(child: psutil.Process) -> bool:
        return not spool.is_watched(child.pid)

    thread = threading.Thread(target=look, name="conformance-watch", daemon=True)
    thread.start()
    try:
        yield escaped
    finally:
        is_over.set()
        thread.join()
        for pid in filter(spool.is_watched, list(escaped)):
            del escaped[pid]


def _has_torch(process: psutil.Process) -> bool:
    return any("libtorch_python" in region.path for region in process.memory_maps())
