"""Finding and deleting the snapshots whose case, pipeline or release is gone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.records.snapshots.cell_files import read_differences, write_differences
from conformance.records.snapshots.environments import ENVIRONMENTS_FILE, require_recorded
from conformance.records.snapshots.folder import SnapshotFile, locked, our_files, unfinished_files
from conformance.records.snapshots.shown_defects import shown_files
from conformance.records.snapshots.suites import SUITES_FILE, listed_roots
from conformance.records.suite import Suite
from conformance.records.syntax import read_syntax
from conformance.spec.pipelines import DEFAULT_PIPELINES, FLOW_PREFIX, PROBE


@dataclass(frozen=True)
class Orphan:
    """A file of snapshots, or one environment's part of it, that no cell reads."""

    path: Path
    reason: str
    key: str | None = None  # if only this environment's part of the file is the orphan


def find_orphans(suite: Suite, folder: Path) -> list[Orphan]:
    """List the orphans in a folder of snapshots, without importing any case."""
    recorded = require_recorded(folder)
    if not suite.files():
        raise InputError(f"no case files in {suite.root}")
    listed, roots = set(map(str, recorded.environment_keys)), _roots_that_may_share(suite, folder)

    def orphans(file: SnapshotFile) -> Iterator[Orphan]:
        case = file.path.parent.relative_to(folder).as_posix()
        owners = [path for root in roots if (path := root / f"{case}.py").is_file()]
        if not owners:
            yield Orphan(file.path, f"there is no case {case}")
        elif not any(_may_run(each, file.pipeline) for each in owners):
            yield Orphan(file.path, f"{case} does not run {file.pipeline}")
        elif file.key and file.key not in listed:
            yield Orphan(file.path, f"{file.key} is not in {ENVIRONMENTS_FILE}")
        elif file.path.suffix == ".diff":
            for key in sorted(set(read_differences(file.path)) - listed):
                yield Orphan(file.path, f"{key} is not in {ENVIRONMENTS_FILE}", key)

    with locked(folder, writing=False):
        found = [each for file in our_files(folder) for each in orphans(file)]
        found += (
            Orphan(path, f"{key} is not in {ENVIRONMENTS_FILE}")
            for key, path in shown_files(folder).items()
            if key not in listed
        )
        unfinished = list(unfinished_files(folder))
    return found + [Orphan(path, "left by an interrupted update") for path in unfinished]


def _roots_that_may_share(suite: Suite, folder: Path) -> list[Path]:
    """Return every folder of cases that may keep its snapshots in `folder`.

    They are this suite, those that the folder lists, and the folders beside both. The last are
    needed because a folder that an earlier release recorded lists none.
    """
    listed = listed_roots(folder)
    for root in listed:
        if not root.is_dir():
            raise InputError(
                f"{folder / SUITES_FILE} lists {root}, which is not there, so its snapshots "
                "cannot be told from orphans: correct or delete that entry"
            )
    beside = (each for path in (folder, suite.root) for each in path.absolute().parent.iterdir())
    return [suite.root, *listed, *filter(Path.is_dir, beside)]


def _may_run(file: Path, pipeline: str) -> bool:
    """Whether the case may have a cell in this pipeline, as far as its syntax tells."""
    pipelines = read_syntax(file).pipelines
    if pipelines is DEFAULT_PIPELINES:  # `--pipeline` and `--backend` can add any other
        return pipeline != PROBE and not pipeline.startswith(FLOW_PREFIX)
    return pipelines is None or pipeline in pipelines


def prune(orphans: Iterable[Orphan], folder: Path) -> None:
    """Delete the orphans, and the folders that this leaves empty."""
    with locked(folder, writing=True):
        for orphan in orphans:
            if orphan.key:
                differences = read_differences(orphan.path)
                differences.pop(orphan.key, None)
                write_differences(orphan.path, differences)
            else:
                orphan.path.unlink(missing_ok=True)
            _remove_empty_parents(orphan.path, folder)


def _remove_empty_parents(path: Path, folder: Path) -> None:
    for parent in path.parents:
        if parent == folder or parent.is_symlink() or any(parent.iterdir()):
            break
        parent.rmdir()
