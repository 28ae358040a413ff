"""Comparing a cell with its suite's records: its snapshot, and the defects that it must show."""

from collections.abc import Iterator

from msgspec.structs import replace

from conformance.data.results import Cell, Debt, Environment, Finding, Status, status_of
from conformance.records.defects import vanished
from conformance.records.selection import Run, SuiteRecords
from conformance.records.snapshots.environments import environment_key, first_recording
from conformance.records.snapshots.store import Store


class Baselines:
    """What one suite has on record for one environment."""

    def __init__(self, run: Run, records: SuiteRecords, environment: Environment) -> None:
        self.records = records
        self._run = run
        self._environment = environment
        self._recorded = records.recorded or first_recording(environment)
        has_records = records.recorded or records.snapshots
        self._is_recorded = not has_records or self._recorded.includes(environment)
        folder = records.snapshots
        stored = Store(folder, self._recorded, environment_key(environment)) if folder else None
        self._store = None if run.options.update else stored

    def compare(self, cell: Cell) -> Cell:
        """Return the cell with its differences from the records, as findings or as drift."""
        if cell.status is Status.ERROR:
            return cell
        gone = () if cell.status is Status.UNSUPPORTED else self._vanished(cell)
        difference = self._store.compare(cell) if self._store else None
        changed = (difference,) if difference else ()
        failing: tuple[Finding, ...]
        drift: tuple[Finding, ...]
        if self._is_recorded:
            failing, drift = gone + changed, ()
        elif self._run.options.allow_drift:
            failing, drift = (), gone + changed
        else:  # a defect that a new release has fixed is no failure
            failing, drift = changed, gone
        findings = (*cell.findings, *failing)
        status = status_of(findings) if failing else cell.status
        account = (*cell.account, *self._debts(cell))
        return replace(cell, findings=findings, drift=drift, status=status, account=account)

    def _debts(self, cell: Cell) -> Iterator[Debt]:
        """Yield the pinned defects and the snapshot that the cell has checked, for its account.

        These count even in a cell that a known defect made raise.
        """
        shown = {each.known for each in cell.findings}
        for defect in self.records.pinned:
            if defect.case == cell.case and defect.slug in shown:
                yield Debt("defect", defect.slug, "checked")
        if self.records.snapshots and cell.snapshot is not None:
            yield Debt("snapshot", cell.pipeline, "checked")

    def _vanished(self, cell: Cell) -> tuple[Finding, ...]:
        pinned = self.records.pinned
        return tuple(vanished(cell, pinned, self._environment))

    @property
    def comparison(self) -> str:
        """A sentence that says whether snapshots are compared, and with what."""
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
        compared += f", as recorded for {self._recorded.nearest(self._store.key)}"
        if self._is_recorded:
            return compared
        ours = f"torch {self._environment.torch} on {self._environment.device_text}"
        if self._run.options.allow_drift:
            return f"{compared}; {ours} is not recorded, and --allow-drift lets them differ"
        return f"{compared}; {ours} is not recorded: record it, or pass --allow-drift"
