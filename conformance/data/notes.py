"""Notes from running work, such as its progress, to whoever listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[object], object]

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda _note: None)


def notify(note: object) -> None:
    """Pass the note to its listener. That may be in the parent process, so it must be picklable."""
    _listener.get()(note)


@contextmanager
def listening(kind: type, listener: Callable[..., object]) -> Iterator[None]:
    """Take the notes of one kind. The others go where they went before."""
    outer = _listener.get()
    token = _listener.set(lambda note: (listener if isinstance(note, kind) else outer)(note))
    try:
        yield
    finally:
        _listener.reset(token)
