"""Printing an audit's progress to standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from conformance.data.messages import Progress, listening
from conformance.report.wording import flatten


@contextmanager
def show_progress() -> Iterator[None]:
    """Within the block, print a line for each pipeline, and extend it as each stage ends."""
    line: list[Progress] = []

    def show(note: Progress) -> None:
        if note in line:  # from another rank, or from a second compilation
            return
        start = "" if line else f"{note.pipeline}:"
        text = f"{start} {note.stage}" if note.stage else f"{start} - {note.verdict}"
        click.echo(flatten(text), nl=not note.stage, err=True)
        line[:] = [*line, note] if note.stage else []

    with listening(Progress, show):
        yield
