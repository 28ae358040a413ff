"""Taking turns at a folder with other processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


@contextmanager
def folder_lock(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """On the folder itself, so that reading leaves no file in it and needs no right to write."""
    if find_spec("fcntl") is None:  # Windows, where no cell runs beside us
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
