"""Comparing a cell with its suite's records: its snapshot, and the defects that it must show."""

from collections.abc import Iterator

from msgspec.structs import replace

from conformance.baselines.defects import find_vanished, judge_cell
from conformance.baselines.selection import Run, SuiteRecords
from conformance.baselines.snapshots.environments import EnvironmentKey, first_recording
from conformance.baselines.snapshots.store import Store
from conformance.baselines.versions import is_release, releases_around
from conformance.data.results import AccountItem, Cell, Environment, Finding, Status
from conformance.judge.verdict import Question
from conformance.report.diff.faults import find_reduced, find_spread
from conformance.report.diff.history import DefectHistory


class Baselines:
    """What one suite has on record for one environment.

    A build between two releases is compared with both, and may be like either.
    """

    def __init__(self, run: Run, records: SuiteRecords, environment: Environment) -> None:
        self.records = records
        self.history = DefectHistory(records, environment, run.options.defect)
        self._run = run
        self._environment = environment
        self._recorded = records.recorded or first_recording(environment)
        has_records = records.recorded or records.snapshots
        is_listed = not has_records or self._recorded.includes(environment)
        self._is_recorded = is_listed and is_release(environment.torch)
        releases = releases_around(environment.torch)
        keys = dict.fromkeys(
            EnvironmentKey.of(release, environment.hardware) for release in releases
        )
        folder = None if run.options.update else records.snapshots
        self._stores = [Store(folder, self._recorded, key) for key in keys] if folder else []

    def compare(self, cell: Cell) -> Cell:
        """Return the cell with its differences from the records, as findings or as drift."""
        if cell.status is Status.ERROR:
            return cell
        fixed, changed = tuple(self.history.find_fixed(cell)), self._compare_snapshot(cell)
        texts = self._recorded_texts(cell) if changed else []
        better = fixed or tuple(find_reduced(cell, texts))
        differences = (*self._find_vanished(cell), *find_spread(cell, texts), *changed)
        failing = tuple(
            finding for finding in differences if self._fails(finding, is_better=bool(better))
        )
        drift = (*(finding for finding in differences if finding not in failing), *better)
        account = (*cell.account, *self._account(cell))
        cell = replace(cell, findings=(*cell.findings, *failing), drift=drift, account=account)
        question = Question(strict=self._run.options.strict)
        return judge_cell(cell, self.records.defects, self._environment, question)

    def _fails(self, difference: Finding, *, is_better: bool) -> bool:
        """Whether a difference from the records fails its cell, or is only reported."""
        options = self._run.options
        if difference.kind == "vanished":  # a new torch may fix a defect, and so may a patch
            return self._is_recorded and not options.defect
        if difference.kind == "spread" and not is_release(self._environment.torch):
            return True
        if difference.check == "snapshot" and options.defect and is_better:
            return False
        return self._is_recorded or not options.allow_drift

    def _compare_snapshot(self, cell: Cell) -> tuple[Finding, ...]:
        """Return the smallest difference from a snapshot, unless the cell agrees with one."""
        found = [store.compare(cell) for store in self._stores]
        by_size = sorted(filter(None, found), key=lambda finding: len(finding.message))
        return tuple(by_size[:1]) if all(found) else ()

    def _recorded_texts(self, cell: Cell) -> list[str]:
        """Return the cell's snapshots from this device. Those of another have other faults."""
        found = ((store.key, *store.read(cell.case, cell.pipeline)) for store in self._stores)
        texts = (text for key, source, text in found if source.device == key.device)
        return [text for text in texts if text and not text.startswith("unsupported: ")]

    def _account(self, cell: Cell) -> Iterator[AccountItem]:
        """Yield the pinned defects and the snapshot that the cell has checked, for its account.

        These count even in a cell that a known defect made raise.
        """
        shown = {finding.known for finding in cell.findings}
        for defect in self.records.pinned:
            if defect.case == cell.case and defect.slug in shown:
                yield AccountItem("defect", defect.slug, "checked")
        if self.records.snapshots and cell.snapshot is not None:
            yield AccountItem("snapshot", cell.pipeline, "checked")

    def _find_vanished(self, cell: Cell) -> tuple[Finding, ...]:
        if cell.status is Status.UNSUPPORTED or self._run.options.strict:
            return ()
        return tuple(find_vanished(cell, self.records.pinned, self._environment))

    @property
    def comparison(self) -> str:
        """A sentence that says whether snapshots are compared, and with what."""
        if self._run.options.no_snapshots:
            return "snapshots not compared: --no-snapshots"
        if self.records.snapshots is None:
            root = self._run.short(self.records.suite.root)
            return f"snapshots not compared: none are recorded for {root}"
        if not self._stores:
            return "snapshots not compared: --snapshot-update"
        compared = f"compared with the snapshots in {self._run.short(self.records.snapshots)}"
        if self.records.recorded is None:
            return f"{compared}, where none are recorded yet"
        nearest = dict.fromkeys(str(self._recorded.nearest(store.key)) for store in self._stores)
        compared += f", as recorded for {' or '.join(nearest)}"
        if self._is_recorded:
            return compared
        ours = f"torch {self._environment.torch} on {self._environment.device_text}"
        if self._run.options.allow_drift:
            return f"{compared}; {ours} is not recorded, and --allow-drift lets them differ"
        if not is_release(self._environment.torch):
            return f"{compared}; {ours} is not a release, and --allow-drift would let them differ"
        return f"{compared}; {ours} is not recorded: record it, or pass --allow-drift"
