"""The part of a verdict that depends on what is recorded: snapshots, and defects that vanished."""

from pathlib import Path

from msgspec.structs import replace

from conformance.data.results import Cell, Environment, Status, status_of
from conformance.records.defects import vanished
from conformance.records.options import RunOptions
from conformance.records.snapshots.store import Store
from conformance.records.suite import Suite


class Baselines:
    """What one suite has on record for one environment."""

    def __init__(self, suite: Suite, options: RunOptions, environment: Environment) -> None:
        self.environment = environment
        self.defects = suite.defects()
        self.folder: Path | None = options.snapshot_folder(suite)
        self._pinned_here = suite.own_defects()
        listed_in = options.snapshots or suite.snapshots
        store = Store(listed_in, environment) if listed_in else None
        self._is_recorded = store is None or store.is_recorded
        self._store = store if self.folder and not options.update else None

    def settle(self, cell: Cell) -> Cell:
        """Differences from the record fail in a recorded environment, and are drift elsewhere."""
        if cell.status is Status.ERROR:
            return cell
        gone = vanished(
            cell.findings, self._pinned_here, cell.case, cell.pipeline, self.environment
        )
        differences = [] if cell.status is Status.UNSUPPORTED else list(gone)
        if self._store and (changed := self._store.compare(cell)):
            differences.append(changed)
        if not differences:
            return cell
        if not self._is_recorded:
            return replace(cell, drift=tuple(differences))
        findings = (*cell.findings, *differences)
        return replace(cell, findings=findings, status=status_of(findings))
