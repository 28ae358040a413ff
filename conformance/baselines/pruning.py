"""Deleting snapshots: those whose case or pipeline is gone, and those of a retired release."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from conformance.baselines.snapshots.cell_files import CellFiles
from conformance.baselines.snapshots.environments import (
    EnvironmentKey,
    list_releases,
    require_recorded,
    write_recorded,
)
from conformance.baselines.snapshots.folder import (
    SUITES_FILE,
    listed_roots,
    locked,
    our_files,
    shown_file,
    shown_keys,
    unfinished_files,
)
from conformance.baselines.snapshots.store import Store
from conformance.baselines.suite import Suite
from conformance.baselines.syntax import read_syntax
from conformance.data.errors import InputError
from conformance.data.pipelines import DEFAULT_PIPELINES, FLOW_PREFIX, PROBE


def find_orphans(suite: Suite, folder: Path) -> dict[Path, str]:
    """Return the files that no cell reads, each with the reason, without importing any case.

    A release that `environments.toml` does not list has no orphans: it is recorded in part.
    """
    require_recorded(folder)
    if not suite.files():
        raise InputError(f"no case files in {suite.root}")
    roots, orphans = _roots_that_may_share(suite, folder), {}
    with locked(folder, writing=False):
        for file in our_files(folder):
            case = file.path.parent.relative_to(folder).as_posix()
            owners = [path for root in roots if (path := root / f"{case}.py").is_file()]
            if not owners:
                orphans[file.path] = f"there is no case {case}"
            elif not any(_may_run(owner, file.pipeline) for owner in owners):
                orphans[file.path] = f"{case} does not run {file.pipeline}"
        return orphans | dict.fromkeys(unfinished_files(folder), "left by an interrupted update")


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
    parents = folder.absolute().parent, suite.root.absolute().parent
    beside = (path for parent in parents for path in parent.iterdir())
    return [suite.root, *listed, *filter(Path.is_dir, beside)]


def _may_run(file: Path, pipeline: str) -> bool:
    """Whether the case may have a cell in this pipeline, as far as its syntax tells."""
    pipelines = read_syntax(file).pipelines
    if pipelines is DEFAULT_PIPELINES:  # `--pipeline` and `--backend` can add any other
        return pipeline != PROBE and not pipeline.startswith(FLOW_PREFIX)
    return pipelines is None or pipeline in pipelines


def prune(orphans: Iterable[Path], folder: Path) -> None:
    """Delete the orphans, and the folders that this leaves empty."""
    with locked(folder, writing=True):
        for path in orphans:
            path.unlink(missing_ok=True)
            for parent in path.parents:
                if parent == folder or parent.is_symlink() or any(parent.iterdir()):
                    break
                parent.rmdir()


def stored_releases(folder: Path) -> dict[EnvironmentKey, str | None]:
    """Return each environment that has files here, with its release if it is listed.

    One that is not listed is recorded in part, or was being retired when that was interrupted.
    """
    listed = require_recorded(folder).by_key
    names = {*shown_keys(folder), *(key for cell in _read_cells(folder) for key in cell.overridden)}
    return listed | dict.fromkeys(sorted({*map(EnvironmentKey.parse, names)} - {*listed}))


def _read_cells(folder: Path) -> list[CellFiles]:
    stems = dict.fromkeys(file.path.parent / file.pipeline for file in our_files(folder))
    return [CellFiles.read(stem) for stem in stems]


def change_releases(
    folder: Path,
    *,
    retire: Sequence[str] = (),
    default: str | None = None,
    device: str | None = None,
) -> None:
    """Retire releases and choose the default, on one device or on all.

    What an environment reads does not depend on which is the default, so this can be interrupted
    at any point, and called again.
    """
    require_recorded(folder)  # before the lock, which would create the folder
    with locked(folder, writing=True):
        old, stored = require_recorded(folder), stored_releases(folder)
        listed = old.by_key
        retired = {key for name in retire for key in _find_release(name, device, stored)}
        base = _find_release(default, device, listed)[0] if default else old.base
        if base in retired:
            raise InputError(
                f"the default, {listed[base]}, cannot be retired: name another with --default"
            )
        new = list_releases({key: listed[key] for key in listed if key not in retired}, base)
        cells, gone = _read_cells(folder), set(map(str, retired))
        for files in cells:  # one that was edited by hand stops this before anything is written
            for key in files.overridden - gone:
                files.text(key)
        write_recorded(folder, new)
        for files in cells:
            Store(folder, new, base).rebase(files, without=gone)
        for key in gone:
            shown_file(folder, key).unlink(missing_ok=True)


def _find_release(
    name: str, device: str | None, releases: Mapping[EnvironmentKey, str | None]
) -> list[EnvironmentKey]:
    """Return the environments that `2.12` or `2.12.1` names, or raise if there is none."""
    names = {k: releases[k] or k.minor_text for k in releases if device in (None, k.device)}
    if found := [key for key in names if name in (names[key], key.minor_text)]:
        return found
    choices = ", ".join(dict.fromkeys(names.values())) or "none"
    where = f" on {device}" if device else ""
    raise InputError(f"torch {name} is not among the recorded releases{where}: {choices}")
