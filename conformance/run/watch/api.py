"""The context manager `watch`, for scripts and tests."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from conformance.data.errors import InputError
from conformance.run.audit.api import Audit, AuditError
from conformance.run.audit.criteria import Criteria
from conformance.run.watch.process import watching_process
from conformance.run.watch.reporting import new_watch


class Watched(Audit):
    """What a watch found. It is as `Audit` once the watch has ended."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        if name == "report":
            raise InputError("a watch has no result until its `with` block has ended")
        raise AttributeError(name)


@contextmanager
def watch(
    *,
    check: bool = True,
    strict: bool = False,
    only: Sequence[str] = (),
    boundary: Sequence[str] = (),
    known: str | Path | None = None,
    accept: bool = False,
) -> Iterator[Watched]:
    """Check each compilation that begins in this context, in any thread or child process.

    Raises AuditError at its end, unless the result is `ok`, `check` is false or the block raises.
    """
    __tracebackhide__ = True  # pytest shows the findings, and not this function
    result = Watched()
    criteria = Criteria(strict, only, Path(known) if known else None, accept, boundary)
    with new_watch(criteria) as watching:
        try:
            with (
                _variables_set(watching.variables()),
                watching.running(),
                watching_process(watching.spool),
            ):
                yield result
        finally:
            Audit.__init__(result, watching.report())
    criteria.require_fields(result.report)
    if check and not result.ok:
        raise AuditError(result)


@contextmanager
def _variables_set(variables: dict[str, str]) -> Iterator[None]:
    """Set these environment variables, and afterwards restore only them."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
