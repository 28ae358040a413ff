"""Files in a snapshot folder that no cell reads. No case is imported to find them."""

from collections.abc import Iterable
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE, read_recorded
from conformance.records.suite import Suite
from conformance.records.syntax import read_written


def find_orphans(suite: Suite, folder: Path) -> dict[Path, str]:
    """Each orphan, with why it is one."""
    recorded = read_recorded(folder)
    if recorded is None:
        raise InputError(f"{folder} is no snapshot folder: it has no {ENVIRONMENTS_FILE}")
    cases = {suite.case_id(file): read_written(file).pipelines for file in suite.files()}
    if not cases:
        raise InputError(f"no case files in {suite.root}")
    slots = {"", *map(str, recorded.slots)}

    def reason(path: Path) -> str | None:
        case = path.parent.relative_to(folder).as_posix()
        pipeline, _, slot = path.stem.partition(".")
        if path.suffix != ".txt":
            return "left by an interrupted update"
        if case not in cases:
            return f"there is no case {case}"
        if (pipelines := cases[case]) is not None and pipeline not in pipelines:
            return f"{case} does not run {pipeline}"
        return None if slot in slots else f"{slot} is not in {ENVIRONMENTS_FILE}"

    files = sorted([*folder.rglob("*.txt"), *folder.rglob(".*.tmp")])
    return {path: why for path in files if path.is_file() and (why := reason(path))}


def prune(orphans: Iterable[Path], folder: Path) -> None:
    for path in orphans:
        path.unlink()
        for parent in path.parents:
            if parent == folder or any(parent.iterdir()):
                break
            parent.rmdir()
