"""What a running cell sends out before it has a result, and how to listen for it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import field

from conformance.data.plain import Plain
from conformance.data.trace import Witness


class Progress(Plain, frozen=True):
    """A pipeline has begun a stage, or has come to its verdict."""

    pipeline: str
    stage: str | None = None
    verdict: str | None = None


class Remark(Plain, frozen=True):
    """Something that was done to the model, for the report's notes."""

    text: str


class SharedWitness(Plain, frozen=True):
    """An eager run's witness, sent by the cell that ran it to the other cells of its case."""

    witness: Witness
    answers: dict[str, bool]  # to the model's questions, such as `is_compiling`
    predicates: tuple[str, ...] = field(name="heard")  # those whose calls were watched
    by_chance: frozenset[tuple[str, str]]  # the results that eager does not promise
    draws_random_numbers: bool
    unread_attributes: frozenset[str]
    results: dict[tuple[str, str], object] | None = None  # a digest of the reference

    def holds_for(self, while_tracing: Collection[str]) -> bool:
        """Whether the model would have got the same answers in such a pipeline."""
        same = all((name in while_tracing) == answer for name, answer in self.answers.items())
        return same and set(while_tracing) <= set(self.predicates)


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
