"""A snapshot folder as a whole: its files' names, whether it can be used, and its two lists.

`defects.cpu-2.13.toml` and the like name the known defects that each cell shows. A snapshot says
which rows are wrong, but not whose fault that is. With these files, a run can select the cells of
one defect, and count those in which it has been fixed.

`suites.toml` names the suites that share the folder, so that none prunes another's snapshots.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import msgspec
import tomlkit
from tomlkit.items import KeyType, SingleKey

from conformance.baselines.snapshots.environments import ENVIRONMENTS_FILE
from conformance.data.errors import InputError
from conformance.data.files import edit_toml, folder_lock, read_toml, write_atomically
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, PROBE, pipeline_names
from conformance.data.results import Cell

ShownDefects = dict[str, dict[str, tuple[str, ...]]]  # slugs, by case and pipeline

SHOWN_FILES = "defects.*-*.*.toml"
SUITES_FILE = "suites.toml"
_SHOWN = "# The known defects that each cell shows. An update of the snapshots writes this file.\n"
_SUITES = "# The folders of cases that keep their snapshots here, apart from ../cases.\n"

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
    return lost or os.path.lexists(folder / ENVIRONMENTS_FILE) or any(_find_named_files(folder))


def is_pipeline_name(name: str) -> bool:
    """Whether a snapshot file can be named after this pipeline."""
    is_users = name.startswith((BACKEND_PREFIX, FLOW_PREFIX)) and "/" not in name
    return is_users or name in (*pipeline_names(), PROBE)


def _find_named_files(folder: Path) -> Iterator[SnapshotFile]:
    """Yield the files that are named after a pipeline. Other tools have `snapshots` too."""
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
    if not os.path.lexists(folder / ENVIRONMENTS_FILE) and any(_find_named_files(folder)):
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


def shown_file(folder: Path, key: str) -> Path:
    return folder / f"defects.{key}.toml"


def shown_keys(folder: Path) -> list[str]:
    """Return the environments that have a list of defects here."""
    return [path.stem.removeprefix("defects.") for path in sorted(folder.glob(SHOWN_FILES))]


def read_shown(folder: Path) -> dict[str, ShownDefects]:
    return {key: read_toml(shown_file(folder, key), ShownDefects) for key in shown_keys(folder)}


def record_shown(folder: Path, key: str, cells: Iterable[Cell]) -> None:
    """Note the defects of these cells, and keep those of the others. The caller holds the lock."""
    path = shown_file(folder, key)
    old = read_toml(path, ShownDefects) if path.exists() else {}
    shown = {case: dict(old[case]) for case in old}
    for cell in cells:
        slugs = {finding.known for finding in cell.findings if finding.known}
        shown.setdefault(cell.case, {})[cell.pipeline] = tuple(sorted(slugs))
    shown = {case: shown[case] for case in sorted(shown) if (folder / case).is_dir()}
    if shown != old:
        write_atomically(path, _SHOWN + _one_line_per_case(shown))


def _one_line_per_case(shown: ShownDefects) -> str:
    document = tomlkit.document()
    for case, by_pipeline in shown.items():
        table = tomlkit.inline_table().add(tomlkit.ws(" "))
        for pipeline, slugs in sorted(by_pipeline.items()):
            table.add(SingleKey(pipeline, KeyType.Basic), list(slugs))
        document.add(SingleKey(case, KeyType.Basic), table.add(tomlkit.ws(" ")))
    return document.as_string()


class _Suites(msgspec.Struct, forbid_unknown_fields=True):
    roots: tuple[str, ...] = ()


def _read_roots(folder: Path) -> tuple[str, ...]:
    path = folder / SUITES_FILE
    return read_toml(path, _Suites).roots if path.exists() else ()


def listed_roots(folder: Path) -> list[Path]:
    return [(folder / root).resolve() for root in _read_roots(folder)]


def list_root(folder: Path, root: Path) -> None:
    """Note that the suite in `root` records here. The caller holds the folder's lock."""
    if root.resolve() not in [(folder.parent / "cases").resolve(), *listed_roots(folder)]:
        roots = sorted([*_read_roots(folder), os.path.relpath(root.resolve(), folder.resolve())])
        edit_toml(folder / SUITES_FILE, {"roots": roots}, _SUITES)
