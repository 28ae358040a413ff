"""The folder in which watched processes leave their compilations, one file for each."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from conformance.data.errors import HarnessError
from conformance.data.files import write_atomically
from conformance.data.plain import Plain
from conformance.data.results import Cell, Status, encodable


class Spooled(Plain, frozen=True):
    """One compilation, judged but not yet matched with known defects."""

    cell: Cell
    torch: str = ""
    on_cuda: bool = False
    notes: tuple[str, ...] = ()


def new_file(folder: Path) -> Path:
    """Name the file of a compilation that begins now. The names sort by time."""
    return folder / f"{time.time_ns():020}-{os.getpid()}.json"


def write(file: Path, spooled: Spooled) -> None:
    """Write a compilation, unless the watch is over."""
    if file.parent.is_dir():
        whole = msgspec.structs.replace(spooled, cell=encodable(spooled.cell))
        write_atomically(file, msgspec.json.encode(whole))


def write_errors(folder: Path, errors: Sequence[HarnessError]) -> None:
    """Write a cell for the faults of ours that belong to no one compilation."""
    cell = Cell("the watch itself", "watch", Status.ERROR, reason=str(errors[0]))
    write(new_file(folder), Spooled(cell))


def read_all(folder: Path) -> Iterator[Spooled]:
    for file in sorted(folder.glob("[0-9]*.json")):
        yield msgspec.json.decode(file.read_bytes(), type=Spooled)
