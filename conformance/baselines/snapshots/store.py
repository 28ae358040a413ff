"""A folder of snapshots, as one environment reads and records it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.baselines.snapshots.cell_files import CellFiles, as_stored, base_path
from conformance.baselines.snapshots.environments import (
    EnvironmentKey,
    RecordedReleases,
    environment_key,
    first_recording,
    read_recorded,
)
from conformance.baselines.snapshots.extension import GraphSnapshots
from conformance.baselines.snapshots.folder import locked
from conformance.baselines.snapshots.formats import agree, format_of, in_common_format, in_format
from conformance.data.results import Cell, Environment, Finding, Status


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

    def baseline(self, case: str, pipeline: str) -> str | None:
        """Return the text that a cell is compared with, or None if there is none."""
        files = self.cell_files(case, pipeline)
        return files.text(str(self.source(files)))

    def compare(self, cell: Cell) -> Finding | None:
        """Return a finding if the cell's snapshot has changed, or is not recorded."""
        if cell.snapshot is None:
            return None
        with locked(self.folder, writing=False):
            baseline = self.baseline(cell.case, cell.pipeline)
        if baseline is None:
            message = f"{base_path(self.folder / cell.case / cell.pipeline)} does not exist"
            supported = cell.status is not Status.UNSUPPORTED
            return Finding("snapshot", "missing", message=message) if supported else None
        ours, theirs = in_common_format(as_stored(cell.snapshot), baseline)
        if GraphSnapshots().matches(serialized_data=ours, snapshot_data=theirs):
            return None
        diff = "\n".join(GraphSnapshots().diff_lines(ours, theirs))
        return Finding("snapshot", "changed", message=diff)

    def write(self, case: str, pipeline: str, text: str) -> bool:
        """Record this environment's text, and return whether it changed. The others keep theirs."""
        files, text = self.cell_files(case, pipeline), as_stored(text)
        source = self.source(files)
        old = files.text_if_intact(str(source))
        if old and source == self.key and format_of(text) < format_of(old) and agree(text, old):
            text = old  # an old report must not take away what it knows nothing of
        is_base = self.key == self.recorded.base
        readable = _repair_base(files, text) if is_base else files
        texts = {key: readable.text(key) for key in self._keys(files) - {str(self.key)}}
        self._save(files, text if is_base else files.base, texts | {str(self.key): text})
        return text != old

    def tidy(self, case: str, pipeline: str) -> None:
        """Rewrite a cell's files in their shortest form, without changing any recorded text."""
        files = self.cell_files(case, pipeline)
        self._save(files, files.base, {key: files.text(key) for key in self._keys(files)})

    def rebase(self, files: CellFiles, without: Collection[str]) -> None:
        """Make the default's text a cell's base, and keep all texts but those `without`."""
        texts = {key: files.text(key) for key in self._keys(files).difference(without)}
        self._save(files, texts[str(self.recorded.base)], texts)

    def _keys(self, files: CellFiles) -> set[str]:
        return {*map(str, self.recorded.environment_keys), *files.overridden}

    def _save(self, files: CellFiles, base: str | None, texts: dict[str, str | None]) -> None:
        # Without an override, even an empty one, an unlisted environment reads its neighbour's.
        listed = set(map(str, self.recorded.environment_keys))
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
    return files if is_intact else replace(files, base=repaired)


def open_store(folder: Path, environment: Environment) -> Store:
    return Store(
        folder, read_recorded(folder) or first_recording(environment), environment_key(environment)
    )
