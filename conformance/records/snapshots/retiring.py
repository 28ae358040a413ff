"""Retiring a recorded release, and changing the default. No other release's text changes."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.basics.errors import InputError
from conformance.records.snapshots.cell_files import CellFiles
from conformance.records.snapshots.environments import (
    EnvironmentKey,
    RecordedReleases,
    require_recorded,
    write_recorded,
)
from conformance.records.snapshots.folder import locked, our_files
from conformance.records.snapshots.formats import SNAPSHOT_FORMAT
from conformance.records.snapshots.shown_defects import shown_file
from conformance.records.snapshots.store import Store


def change_releases(
    folder: Path,
    *,
    retire: Sequence[str] = (),
    default: str | None = None,
    device: str | None = None,
) -> RecordedReleases:
    """Retire releases and choose the default, on one device or on all, and return the new list.

    What an environment reads does not depend on which is the default, so this can be interrupted
    at any point. The next call, or `prune`, tidies what is left.
    """
    require_recorded(folder)  # before the lock, which would create the folder
    with locked(folder, writing=True):
        old = require_recorded(folder)
        retired = {key for each in retire for key in _named(old, each, device)}
        base = _named(old, default, device)[0] if default else old.base
        new = _without(old, retired, base)
        store, gone = Store(folder, new, base), set(map(str, retired))
        stems = dict.fromkeys(each.path.parent / each.pipeline for each in our_files(folder))
        cells = [CellFiles.read(each) for each in stems]
        for files in cells:  # one that was edited by hand stops this before anything is written
            for key in files.overridden - gone:
                files.text(key)
        write_recorded(folder, new)
        for files in cells:
            store.rebase(files, without=gone)
        for key in gone:
            shown_file(folder, key).unlink(missing_ok=True)
    return new


def _named(recorded: RecordedReleases, name: str, device: str | None) -> list[EnvironmentKey]:
    """Return the environments that `2.12` or `2.12.1` names, or raise if there is none."""
    keys = [each for each in recorded.environment_keys if device in (None, each.device)]
    if named := [key for key in keys if name in (recorded.release_of(key), key.minor_text)]:
        return named
    listed = ", ".join(dict.fromkeys(map(recorded.release_of, keys))) or "none"
    where = f" on {device}" if device else ""
    raise InputError(f"torch {name} is not among the recorded releases{where}: {listed}")


def _without(
    recorded: RecordedReleases, retired: Collection[EnvironmentKey], base: EnvironmentKey
) -> RecordedReleases:
    """Return the list without the retired environments, and with `base` as its default."""
    default = recorded.release_of(base)
    if base in retired:
        raise InputError(f"the default, {default}, cannot be retired: name another with --default")
    devices = sorted(recorded.releases, key=lambda each: each != base.device)
    kept = {
        device: tuple(
            e for e in recorded.releases[device] if EnvironmentKey.of(e, device) not in retired
        )
        for device in devices
    }
    releases = {device: each for device, each in kept.items() if each}
    return replace(recorded, default=default, releases=releases, format=SNAPSHOT_FORMAT)
