"""The part of a verdict that depends on what is recorded: snapshots, and defects that vanished."""

from msgspec.structs import replace

from conformance.data.results import Cell, Environment, Status, status_of
from conformance.records.defects import vanished
from conformance.records.selection import Run, SuiteRecords
from conformance.records.snapshots.environments import only, slot_of
from conformance.records.snapshots.store import Store


class Baselines:
    """What one suite has on record for one environment."""

    def __init__(self, run: Run, records: SuiteRecords, environment: Environment) -> None:
        self.records = records
        self._run = run
        self._environment = environment
        self._recorded = records.recorded or only(environment)
        has_records = records.recorded or records.snapshots
        self._is_recorded = not has_records or self._recorded.includes(environment)
        folder = records.snapshots
        stored = Store(folder, self._recorded, slot_of(environment)) if folder else None
        self._store = None if run.options.update else stored

    def settle(self, cell: Cell) -> Cell:
        """Differences from the record fail in a recorded environment, and are drift elsewhere."""
        if cell.status is Status.ERROR:
            return cell
        gone = vanished(
            cell.findings, self.records.pinned, cell.case, cell.pipeline, self._environment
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

    @property
    def comparison(self) -> str:
        """Whether snapshots are compared, and with what, in a sentence."""
        if self._run.options.no_snapshots:
            return "snapshots not compared: --no-snapshots"
        if self.records.snapshots is None:
            root = self._run.short(self.records.suite.root)
            return f"snapshots not compared: none are recorded for {root}"
        if self._store is None:
            return "snapshots not compared: --snapshot-update"
        compared = f"snapshots compared with {self._run.short(self._store.folder)}"
        if self.records.recorded is None:
            return f"{compared}, where none are recorded yet"
        compared += f", as recorded for {self._recorded.nearest(self._store.slot)}"
        if self._is_recorded:
            return compared
        ours = f"torch {self._environment.torch} on {self._environment.device}"
        return f"{compared}; {ours} is not a recorded release, so differences do not fail"
