"""Comparing a cell with its suite's records: its snapshot, and the defects that it must show."""

from collections.abc import Iterator

from msgspec.structs import replace

from conformance.baselines.defects import Defect, judge_cell, vanished
from conformance.baselines.fixes import DefectHistory
from conformance.baselines.selection import Run, SuiteRecords
from conformance.baselines.snapshots.environments import EnvironmentKey, first_recording
from conformance.baselines.snapshots.faults import RejectedRow, added_faults
from conformance.baselines.snapshots.folder import locked
from conformance.baselines.snapshots.store import Store
from conformance.baselines.versions import is_release, releases_around
from conformance.data.results import (
    AccountItem,
    Cell,
    Environment,
    Finding,
    Status,
)
from conformance.judge.verdict import Question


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
        keys = dict.fromkeys(EnvironmentKey.of(each, environment.hardware) for each in releases)
        folder = None if run.options.update else records.snapshots
        self._stores = [Store(folder, self._recorded, key) for key in keys] if folder else []

    @property
    def asked_defect(self) -> Defect | None:
        """The entry that `--defect` names, if it applies to this suite."""
        return next((d for d in self.records.defects if d.slug == self._run.options.defect), None)

    def compare(self, cell: Cell) -> Cell:
        """Return the cell with its differences from the records, as findings or as drift."""
        if cell.status is Status.ERROR:
            return cell
        fixed, changed = tuple(self.history.fixed(cell)), self._changed(cell)
        texts = self._texts(cell) if changed else []
        better = fixed or tuple(_reduced(cell, texts))
        differences = (*self._vanished(cell), *_spread(cell, texts), *changed)
        failing = tuple(each for each in differences if self._fails(each, is_better=bool(better)))
        drift = (*(each for each in differences if each not in failing), *better)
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

    def _changed(self, cell: Cell) -> tuple[Finding, ...]:
        """Return the smallest difference from a snapshot, unless the cell agrees with one."""
        found = [each.compare(cell) for each in self._stores]
        by_size = sorted(filter(None, found), key=lambda each: len(each.message))
        return tuple(by_size[:1]) if all(found) else ()

    def _texts(self, cell: Cell) -> list[str]:
        """Return the cell's snapshots from this device. Those of another have other faults."""
        texts = []
        for store in self._stores:
            with locked(store.folder, writing=False):
                files = store.cell_files(cell.case, cell.pipeline)
            if (source := store.source(files)).device == store.key.device:
                texts.append(files.text(str(source)))
        return [each for each in texts if each and not each.startswith("unsupported: ")]

    def _account(self, cell: Cell) -> Iterator[AccountItem]:
        """Yield the pinned defects and the snapshot that the cell has checked, for its account.

        These count even in a cell that a known defect made raise.
        """
        shown = {each.known for each in cell.findings}
        for defect in self.records.pinned:
            if defect.case == cell.case and defect.slug in shown:
                yield AccountItem("defect", defect.slug, "checked")
        if self.records.snapshots and cell.snapshot is not None:
            yield AccountItem("snapshot", cell.pipeline, "checked")

    def _vanished(self, cell: Cell) -> tuple[Finding, ...]:
        if cell.status is Status.UNSUPPORTED or self._run.options.strict:
            return ()
        return tuple(vanished(cell, self.records.pinned, self._environment))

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
        compared = f"snapshots compared with {self._run.short(self.records.snapshots)}"
        if self.records.recorded is None:
            return f"{compared}, where none are recorded yet"
        nearest = dict.fromkeys(str(self._recorded.nearest(each.key)) for each in self._stores)
        compared += f", as recorded for {' or '.join(nearest)}"
        if self._is_recorded:
            return compared
        ours = f"torch {self._environment.torch} on {self._environment.device_text}"
        if self._run.options.allow_drift:
            return f"{compared}; {ours} is not recorded, and --allow-drift lets them differ"
        if not is_release(self._environment.torch):
            return f"{compared}; {ours} is no release, and --allow-drift would let them differ"
        return f"{compared}; {ours} is not recorded: record it, or pass --allow-drift"


def _spread(cell: Cell, texts: list[str]) -> Iterator[Finding]:
    """Yield a finding for each fault that no recorded text has, and that a known defect hides."""
    if not texts:
        return
    first, *others = (added_faults(each, cell.snapshot or "") for each in texts)
    said = {name for each in cell.unexplained for name in (each.check, each.field)}
    for fault in first:
        is_new = fault.check not in said and all(fault in each for each in others)
        if is_new and (slug := _hidden_by(cell, fault)):
            message = f"`{fault.check}` is at fault in more nodes than recorded, by {slug}"
            where = fault.stage, fault.op or None
            yield Finding("known_defect", "spread", *where, expected=slug, message=message)


def _hidden_by(cell: Cell, fault: RejectedRow) -> str | None:
    """Return the known defect of the cell that is most like the fault, which may be inherited."""
    alike = [each for each in cell.findings if each.known and each.check == fault.check]
    alike.sort(key=lambda each: (each.op != fault.op, each.stage != fault.stage))
    return alike[0].known if alike else None


def _reduced(cell: Cell, texts: list[str]) -> Iterator[Finding]:
    """Yield a finding for each check that rejects fewer nodes than on the last release."""
    if not texts or cell.status is Status.UNSUPPORTED:
        return
    now = cell.snapshot or ""
    if not added_faults(texts[0], now):  # else they may only have moved, or be out of reach
        for check in sorted({each.check for each in added_faults(now, texts[0])}):
            message = "it is at fault in fewer nodes than recorded"
            yield Finding("known_defect", "reduced", field=check, message=message)
