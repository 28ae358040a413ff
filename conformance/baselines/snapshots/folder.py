"""A snapshot folder as a whole: what its files are called, and whether it can be used."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from conformance.baselines.snapshots.environments import ENVIRONMENTS_FILE
from conformance.baselines.snapshots.listings import SHOWN_FILES, SUITES_FILE
from conformance.data.errors import InputError
from conformance.data.files import folder_lock
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, PROBE, pipeline_names

_NAME = re.compile(r"(.+?)(?:\.diff|(?:\.((?:cpu|cuda|simulated)-\d+\.\d+))?\.txt)")
_FIRST_LINE = re.compile(
    rb"(\xef\xbb\xbf)?(# format \d|== .+ ==|unsupported: |for (cpu|cuda|simulated)-\d)"
)


@dataclass(frozen=True)
class SnapshotFile:
    """A file that is named like a snapshot, with what its name says."""

    path: Path
    pipeline: str
    key: str | None  # of a file that holds one environment's whole text


def snapshot_files(folder: Path, pattern: str = "*") -> Iterator[SnapshotFile]:
    for path in sorted(folder.glob(pattern)):
        if (name := _NAME.fullmatch(path.name)) and path.is_file():
            yield SnapshotFile(path, name[1], name[2])


def is_snapshot_folder(folder: Path) -> bool:
    """Whether the folder is meant to hold snapshots.

    One that has lost its `environments.toml`, or is a link to nothing, counts too: otherwise a run
    would silently compare nothing.
    """
    lost = folder.is_symlink() and not folder.exists()
    return lost or os.path.lexists(folder / ENVIRONMENTS_FILE) or _holds_snapshots(folder)


def _holds_snapshots(folder: Path) -> bool:
    """Whether a file is named after a pipeline. Other tools have `snapshots` folders too."""
    return any(_find_named_files(folder))


def is_pipeline_name(name: str) -> bool:
    """Whether a snapshot file can be named after this pipeline."""
    is_users = name.startswith((BACKEND_PREFIX, FLOW_PREFIX)) and "/" not in name
    return is_users or name in (*pipeline_names(), PROBE)


def _find_named_files(folder: Path) -> Iterator[SnapshotFile]:
    return (file for file in snapshot_files(folder, "*/**/*") if is_pipeline_name(file.pipeline))


def our_files(folder: Path) -> Iterator[SnapshotFile]:
    """Yield the files that are named like a snapshot, and begin like one."""
    for file in _find_named_files(folder):
        holds_any_value = file.pipeline == PROBE and file.path.suffix == ".txt"
        if holds_any_value or _FIRST_LINE.match(file.path.read_bytes()):
            yield file


def unfinished_files(folder: Path) -> Iterator[Path]:
    """Yield the temporary files that an interrupted update has left."""
    for path in sorted(folder.rglob(".*.tmp")):
        target = re.sub(r"^\.(.*)\.\d+\.tmp$", r"\1", path.name)
        name = _NAME.fullmatch(target)
        is_snapshot = name is not None and is_pipeline_name(name[1])
        if is_snapshot or any(
            fnmatch(target, pattern) for pattern in (ENVIRONMENTS_FILE, SUITES_FILE, SHOWN_FILES)
        ):
            yield path


def require_listing(folder: Path) -> None:
    """Raise if the folder has snapshots but no `environments.toml`, or either is a dead link."""
    for path in (folder, folder / ENVIRONMENTS_FILE):
        if os.path.islink(path) and not path.exists():  # noqa: PTH114 (it never raises)
            raise InputError(f"{path} is a link to nothing")
    if not os.path.lexists(folder / ENVIRONMENTS_FILE) and _holds_snapshots(folder):
        raise InputError(
            f"{folder} has snapshots but no {ENVIRONMENTS_FILE}, which says whose they are: "
            "restore that file, delete the folder to record anew, or pass --no-snapshots"
        )


def require_writable(folder: Path) -> None:
    """Raise if the folder plainly cannot be written, before a long run is wasted."""
    existing = next(filter(os.path.exists, (folder, *folder.parents)))
    if not existing.is_dir():
        raise InputError(f"cannot write snapshots to {folder}: {existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write snapshots to {folder}: {existing} is read-only")


@contextmanager
def locked(folder: Path, *, writing: bool) -> Iterator[None]:
    """Lock a folder for reading or for writing, and report an OSError as an InputError.

    A cell has several files, so an update must take turns with other updates and with readers.
    """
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
