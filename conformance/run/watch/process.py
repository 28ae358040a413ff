"""Watching one process. Nothing is imported for it before the program itself imports torch."""

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from conformance.run.devices import require_torch_compile
from conformance.run.watch.spool import Spool
from conformance.torch_internals.late_hooks import after_imports
from conformance.torch_internals.patching import patched

if TYPE_CHECKING:
    from conformance.run.watch.follower import ProcessFollower

FOLDER_VARIABLE = "CONFORMANCE_WATCH_FOLDER"

_watches: list["_ProcessWatch"] = []  # those that are on


def watch_until_exit() -> None:
    """Watch this process and its forks, for the watch that the environment names."""
    folder = Path(os.environ.get(FOLDER_VARIABLE, ""))
    if FOLDER_VARIABLE in os.environ and folder.is_dir():
        stack = ExitStack()
        stack.enter_context(watching_process(Spool(folder)))
        atexit.register(stack.close)


@contextmanager
def watching_process(spool: Spool) -> Iterator[None]:
    """Spool each graph that any thread or fork of this process uses in this context."""
    with ExitStack() as stack:
        watch = _ProcessWatch(spool, stack)
        _watches.append(watch)
        stack.callback(_watches.remove, watch)
        spool.sign_in()
        stack.enter_context(patched(os, "_exit", watch.exit))
        stack.enter_context(after_imports({"torch"}, watch.begin))
        yield


class _ProcessWatch:
    def __init__(self, spool: Spool, stack: ExitStack) -> None:
        self._spool = spool
        self._stack = stack
        self._follower: ProcessFollower | None = None
        self._exit = os._exit

    def begin(self) -> None:
        require_torch_compile()
        from conformance.run.watch.follower import ProcessFollower

        self._follower = ProcessFollower(self._spool)
        self._stack.enter_context(self._follower.watching())

    def after_fork(self) -> None:
        self._spool.sign_in()
        if self._follower:
            self._follower.after_fork()

    def exit(self, status: int) -> NoReturn:
        """Stand in for `os._exit`, by which a forked worker ends. It skips `atexit`."""
        try:
            if self._follower and self._follower.is_open:
                self._follower.finish()
        finally:
            self._exit(status)


def _after_fork() -> None:
    for watch in _watches:
        watch.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
