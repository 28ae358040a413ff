"""What a snapshot folder holds for no cell of a listed release. No case is imported to find it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE, read_recorded
from conformance.records.snapshots.folder import SnapshotFile, locked, snapshot_files
from conformance.records.snapshots.layers import read_differences, write_differences
from conformance.records.suite import Suite
from conformance.records.syntax import read_written


@dataclass(frozen=True)
class Orphan:
    path: Path
    reason: str
    slot: str | None = None  # if only this environment's part of the file is the orphan


def find_orphans(suite: Suite, folder: Path) -> list[Orphan]:
    recorded = read_recorded(folder)
    if recorded is None:
        raise InputError(f"{folder} is no snapshot folder: it has no {ENVIRONMENTS_FILE}")
    cases = {suite.case_id(file): read_written(file).pipelines for file in suite.files()}
    if not cases:
        raise InputError(f"no case files in {suite.root}")
    listed = set(map(str, recorded.slots))

    def orphans(file: SnapshotFile) -> Iterator[Orphan]:
        case = file.path.parent.relative_to(folder).as_posix()
        if case not in cases:
            yield Orphan(file.path, f"there is no case {case}")
        elif (pipelines := cases[case]) is not None and file.pipeline not in pipelines:
            yield Orphan(file.path, f"{case} does not run {file.pipeline}")
        elif file.slot and file.slot not in listed:
            yield Orphan(file.path, f"{file.slot} is not in {ENVIRONMENTS_FILE}")
        elif file.path.suffix == ".diff":
            for slot in sorted(set(read_differences(file.path)) - listed):
                yield Orphan(file.path, f"{slot} is not in {ENVIRONMENTS_FILE}", slot)

    with locked(folder, writing=False):
        found = [each for file in snapshot_files(folder, "*/**/*") for each in orphans(file)]
        unfinished = sorted(folder.rglob(".*.tmp"))
    return found + [Orphan(path, "left by an interrupted update") for path in unfinished]


def prune(orphans: Iterable[Orphan], folder: Path) -> None:
    with locked(folder, writing=True):
        for orphan in orphans:
            if orphan.slot:
                differences = read_differences(orphan.path)
                differences.pop(orphan.slot, None)
                write_differences(orphan.path, differences)
            else:
                orphan.path.unlink(missing_ok=True)
            _remove_empty_parents(orphan.path, folder)


def _remove_empty_parents(path: Path, folder: Path) -> None:
    for parent in path.parents:
        if parent == folder or parent.is_symlink() or any(parent.iterdir()):
            break
        parent.rmdir()
