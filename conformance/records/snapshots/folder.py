"""A snapshot folder as a whole: what its files are called, and whether it can be used."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.basics.files import folder_lock
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE
from conformance.records.snapshots.suites import SUITES_FILE
from conformance.spec.pipelines import BACKEND_PREFIX, FLOW_PREFIX, PROBE, pipeline_names

_NAME = re.compile(r"(.+?)(?:\.diff|(?:\.((?:cpu|cuda|simulated)-\d+\.\d+))?\.txt)")
_FIRST_LINE = re.compile(
    rb"(\xef\xbb\xbf)?(# format \d|== .+ ==|unsupported: |for (cpu|cuda|simulated)-\d)"
)


@dataclass(frozen=True)
class SnapshotFile:
    path: Path
    pipeline: str
    key: str | None  # of a file that holds one environment's whole text


def snapshot_files(folder: Path, pattern: str = "*") -> Iterator[SnapshotFile]:
    for path in sorted(folder.glob(pattern)):
        if (name := _NAME.fullmatch(path.name)) and path.is_file():
            yield SnapshotFile(path, name[1], name[2])


def is_snapshot_folder(folder: Path) -> bool:
    """Also one that has lost its list, or is a link to nothing: neither may pass for none."""
    lost = folder.is_symlink() and not folder.exists()
    return lost or os.path.lexists(folder / ENVIRONMENTS_FILE) or _holds_snapshots(folder)


def _holds_snapshots(folder: Path) -> bool:
    """Other tools have folders named `snapshots` too."""
    return any(map(_names_a_pipeline, snapshot_files(folder, "*/**/*")))


def _names_a_pipeline(file: SnapshotFile) -> bool:
    name = file.pipeline
    return name in (*pipeline_names(), PROBE) or name.startswith((BACKEND_PREFIX, FLOW_PREFIX))


def our_files(folder: Path) -> Iterator[SnapshotFile]:
    """The files that have the name of a snapshot, and begin as one does."""
    for file in filter(_names_a_pipeline, snapshot_files(folder, "*/**/*")):
        holds_any_value = file.pipeline == PROBE and file.path.suffix == ".txt"
        if holds_any_value or _FIRST_LINE.match(file.path.read_bytes()):
            yield file


def unfinished_files(folder: Path) -> Iterator[Path]:
    """The temporary files that an interrupted update has left."""
    for path in sorted(folder.rglob(".*.tmp")):
        target = re.sub(r"^\.(.*)\.\d+\.tmp$", r"\1", path.name)
        name = _NAME.fullmatch(target)
        is_snapshot = name is not None and _names_a_pipeline(SnapshotFile(path, name[1], name[2]))
        if is_snapshot or target in (ENVIRONMENTS_FILE, SUITES_FILE):
            yield path


def require_listing(folder: Path) -> None:
    """Only a folder in which nothing is recorded yet may lack the list of environments."""
    for path in (folder, folder / ENVIRONMENTS_FILE):
        if os.path.islink(path) and not path.exists():  # noqa: PTH114 (it never raises)
            raise InputError(f"{path} is a link to nothing")
    if not os.path.lexists(folder / ENVIRONMENTS_FILE) and _holds_snapshots(folder):
        raise InputError(
            f"{folder} has snapshots but no {ENVIRONMENTS_FILE}, which says whose they are: "
            "restore that file, delete the folder to record anew, or pass --no-snapshots"
        )


def require_writable(folder: Path) -> None:
    """So that a long run is not wasted. Writing can still fail, and then says why."""
    existing = next(filter(os.path.exists, (folder, *folder.parents)))
    if not existing.is_dir():
        raise InputError(f"cannot write snapshots to {folder}: {existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write snapshots to {folder}: {existing} is read-only")


@contextmanager
def locked(folder: Path, *, writing: bool) -> Iterator[None]:
    """A cell has several files, so an update takes turns with other updates and with readers."""
    try:
        if writing:
            folder.mkdir(parents=True, exist_ok=True)
        elif not folder.exists():
            yield
            return
        with folder_lock(folder, shared=not writing):
            yield
    except OSError as error:
        verb = "write" if writing else "read"
        raise InputError(f"cannot {verb} {error.filename or folder}: {error.strerror}") from None
