"""The folder in which watched processes leave their frozen graphs, for one process to judge."""

import os
import pickle
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from conformance.data.files import write_atomically
from conformance.data.trace import Stage

_numbers = count()


@dataclass(frozen=True)
class CellStart:
    """What is known of a cell when its first graph is frozen."""

    name: str
    pipeline: str
    torch: str
    traits: tuple[str, ...]


@dataclass(frozen=True)
class Use:
    stage: Stage
    sources: dict[str, str] = field(default_factory=dict)  # the text of the files that it names


@dataclass(frozen=True)
class Restart:
    """Dynamo has given the cell's graph up, to capture its frame again."""


@dataclass(frozen=True)
class GraphBreak:
    place: str


@dataclass(frozen=True)
class OwnError:
    """A fault of ours, after which the program has gone on."""

    text: str


Entry = CellStart | Use | Restart | GraphBreak | OwnError


class Spool:
    """One watch's folder. Nothing is written to it once the watch is over."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, cell: str, entry: Entry) -> None:
        """Add an entry to a cell. The files' names sort by time."""
        if self.folder.is_dir():
            name = f"{time.time_ns():020}-{os.getpid()}-{next(_numbers):09}.entry"
            write_atomically(self.folder / name, pickle.dumps((cell, entry)))

    def read(self) -> dict[str, list[Entry]]:
        """Return the entries of each cell, in order."""
        cells = defaultdict(list)
        for file in sorted(self.folder.glob("[0-9]*.entry")):
            cell, entry = pickle.loads(file.read_bytes())
            cells[cell].append(entry)
        return dict(cells)

    def sign_in(self) -> None:
        """Note that this process is watched."""
        self._mark(f"{os.getpid()}.watched", "")

    def is_watched(self, pid: int) -> bool:
        return (self.folder / f"{pid}.watched").exists()

    def note_unfinished(self, what: str | None) -> None:
        """Note what this process has yet to freeze, in case it dies. None says that it is done."""
        self._mark(f"{os.getpid()}.open", what)

    def list_unfinished(self) -> list[str]:
        return [file.read_text(encoding="utf-8") for file in sorted(self.folder.glob("*.open"))]

    def _mark(self, name: str, text: str | None) -> None:
        if text is None:
            (self.folder / name).unlink(missing_ok=True)
        elif self.folder.is_dir():
            write_atomically(self.folder / name, text)
