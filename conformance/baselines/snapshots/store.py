"""A folder of snapshots, as one environment reads and records it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.snapshots.cell_files import CellFiles, as_stored, base_path
from conformance.baselines.snapshots.differences import diff_texts
from conformance.baselines.snapshots.environments import (
    EnvironmentKey,
    RecordedReleases,
    environment_key,
    first_recording,
    read_recorded,
    write_recorded,
)
from conformance.baselines.snapshots.folder import list_root, locked, record_shown, require_listing
from conformance.baselines.snapshots.formats import (
    agree,
    current_format,
    format_of,
    in_common_format,
    in_format,
)
from conformance.baselines.versions import is_release
from conformance.data.errors import InputError
from conformance.data.results import Cell, Environment, Finding, Report, Status

NOT_LISTED = (
    "not added to the recorded releases: that needs a run of the whole suite in which no cell fails"
)


@dataclass(frozen=True)
class Store:
    """Compares and records the snapshots of the environment `key`."""

    folder: Path
    recorded: RecordedReleases
    key: EnvironmentKey

    def cell_files(self, case: str, pipeline: str) -> CellFiles:
        return CellFiles.read(self.folder / case / pipeline)

    def source(self, files: CellFiles) -> EnvironmentKey:
        """Return the environment whose text this one reads: itself, or the nearest recorded.

        An environment that is not listed may still have a text of its own for some cells.
        """
        return self.key if str(self.key) in files.overridden else self.recorded.nearest(self.key)

    def read(self, case: str, pipeline: str) -> tuple[EnvironmentKey, str | None]:
        """Return the text that a cell is compared with, if any, after the environment it is of."""
        with locked(self.folder, writing=False):
            files = self.cell_files(case, pipeline)
        source = self.source(files)
        return source, files.text(str(source))

    def compare(self, cell: Cell) -> Finding | None:
        """Return a finding if the cell's snapshot has changed, or is not recorded."""
        if cell.snapshot is None:
            return None
        _, baseline = self.read(cell.case, cell.pipeline)
        if baseline is None:
            message = f"{base_path(self.folder / cell.case / cell.pipeline)} does not exist"
            supported = cell.status is not Status.UNSUPPORTED
            return Finding("snapshot", "missing", message=message) if supported else None
        ours, theirs = in_common_format(as_stored(cell.snapshot), baseline)
        if ours == theirs:
            return None
        return Finding("snapshot", "changed", message="\n".join(diff_texts(theirs, ours)))

    def write(self, case: str, pipeline: str, text: str) -> tuple[str | None, str]:
        """Record this environment's text, and return its old and new one. Others keep theirs."""
        files, text = self.cell_files(case, pipeline), as_stored(text)
        source = self.source(files)
        old = files.text_if_intact(str(source))
        if old and source == self.key and format_of(text) < format_of(old) and agree(text, old):
            text = old  # an old report must not take away what it knows nothing of
        is_base = self.key == self.recorded.base
        readable = _repair_base(files, text) if is_base else files
        texts = {key: readable.text(key) for key in self._keys(files) - {str(self.key)}}
        self._save(files, text if is_base else files.base, texts | {str(self.key): text})
        return old, text

    def rebase(self, files: CellFiles, without: Collection[str] = ()) -> None:
        """Make the default's text a cell's base, and keep all texts but those `without`."""
        texts = {key: files.text(key) for key in self._keys(files).difference(without)}
        self._save(files, texts[str(self.recorded.base)], texts)

    def _keys(self, files: CellFiles) -> set[str]:
        return {*map(str, self.recorded.by_key), *files.overridden}

    def _save(self, files: CellFiles, base: str | None, texts: dict[str, str | None]) -> None:
        # Without an override, even an empty one, an unlisted environment reads its neighbour's.
        listed = set(map(str, self.recorded.by_key))
        own = {
            key: text for key, text in texts.items() if text and (text != base or key not in listed)
        }
        files.replace_with(base, own)


def _repair_base(files: CellFiles, base: str) -> CellFiles:
    """Return the files with `base` as their base, if some difference no longer applies.

    So a base that was edited by hand is repaired by recording the text that its differences fit.
    """
    is_intact = all(map(files.text_if_intact, files.overridden))
    repaired = in_format(base, format_of(files.base or base))
    return files if is_intact else CellFiles(files.stem, repaired, files.differences, files.whole)


def open_store(folder: Path, environment: Environment) -> Store:
    return Store(
        folder, read_recorded(folder) or first_recording(environment), environment_key(environment)
    )


@dataclass(frozen=True)
class Update:
    """What recording a report did to a folder."""

    written: tuple[tuple[Cell, str | None], ...]  # each changed cell, with its former text
    refused: tuple[Cell, ...]  # they have an error or an unexplained finding
    recorded_environment: bool  # this update added its environment to the list
    is_listed: bool


def is_acceptable(cell: Cell) -> bool:
    """Whether the cell may be recorded: it has no error, and no new finding but of its snapshot."""
    unexplained = [
        finding
        for finding in cell.unexplained
        if finding.check != "snapshot" and finding.kind != "spread"
    ]
    return cell.status is not Status.ERROR and not unexplained


def require_release(environment: Environment) -> None:
    if not is_release(environment.torch):
        raise InputError(f"torch {environment.torch} is not a release, so it gets no snapshots")


def apply_report(report: Report, folder: Path, roots: Iterable[Path] = ()) -> Update:
    """Record the report's snapshots. `roots` are the folders of the suites that it ran."""
    require_release(report.environment)
    refused = tuple(cell for cell in report.cells if not is_acceptable(cell))
    whole = not (report.partial or report.filtered or report.shard or refused)
    with locked(folder, writing=True):
        require_listing(folder)
        store = open_store(folder, report.environment)
        # The list goes first, so that an older fx-conformance refuses the files that follow.
        current = replace(store.recorded, format=current_format())
        if read_recorded(folder) != current:
            write_recorded(folder, current)
        for root in roots:
            list_root(folder, root)
        taken = [cell for cell in report.cells if is_acceptable(cell) and cell.snapshot is not None]
        written = []
        for cell in taken:
            old, new = store.write(cell.case, cell.pipeline, cell.snapshot or "")
            written += [(cell, old)] if old != new else []
        record_shown(folder, str(store.key), taken)
        # Only a whole run shows that every cell of a new environment has its right baseline.
        listed = current.adding(report.environment) if whole else current
        adds = listed != current
        if adds:
            write_recorded(folder, listed)
            for cell in report.cells:  # a listed environment needs no empty difference
                Store(folder, listed, store.key).rebase(store.cell_files(cell.case, cell.pipeline))
    return Update(tuple(written), refused, adds, listed.includes(report.environment))
