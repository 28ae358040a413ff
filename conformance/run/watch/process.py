"""Watching one process. Nothing is imported for it before the program itself imports torch."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.data.errors import HarnessError
from conformance.torch_internals.late_hooks import hooked_once_imported

if TYPE_CHECKING:
    from conformance.run.watch.compilations import Compilations

FOLDER_VARIABLE = "CONFORMANCE_WATCH_FOLDER"
# The ways into torch's compilers, by their names in `Internals` and in `Compilations`.
_ENTRIES = ("call_user_compiler", "export", "run_decompositions", "enter_inductor")


def is_watched(folder: Path, pid: int) -> bool:
    return (folder / f"{pid}.watched").exists()


def _sign_in(folder: Path) -> None:
    with suppress(FileNotFoundError):  # it has outlived the watch
        (folder / f"{os.getpid()}.watched").touch()


def watch_until_exit() -> None:
    """Watch this process and its forks, for the watch that the environment names."""
    folder = Path(os.environ.get(FOLDER_VARIABLE, ""))
    if FOLDER_VARIABLE in os.environ and folder.is_dir():
        stack = ExitStack()
        stack.enter_context(watching_process(folder))
        atexit.register(stack.close)
        _sign_in(folder)
        os.register_at_fork(after_in_child=partial(_sign_in, folder))


@contextmanager
def watching_process(folder: Path) -> Iterator[None]:
    """Check each compilation that any thread begins in this context, and write it to the folder."""
    watcher = _Watcher(folder)
    hooks = {name: partial(watcher.enter, name) for name in _ENTRIES}
    try:
        with hooked_once_imported(hooks, watcher.errors):
            yield
    finally:
        watcher.close()


class _Watcher:
    """Hands each call of a compiler to `Compilations`, which is imported for the first."""

    def __init__(self, folder: Path) -> None:
        self.errors: list[HarnessError] = []
        self._folder = folder
        self._compilations: Compilations | None = None
        self._lock = threading.Lock()

    def enter(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        from conformance.run.watch.compilations import Compilations

        with self._lock:
            self._compilations = self._compilations or Compilations(self._folder, self.errors)
        return getattr(self._compilations, name)(original, *args, **kwargs)

    def close(self) -> None:
        if self._compilations:
            self._compilations.close()
        if self.errors:
            from conformance.run.watch.spool import write_errors

            write_errors(self._folder, self.errors)
