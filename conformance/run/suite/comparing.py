"""Comparing a cell with its suite's records: its snapshot, and the defects that it must show."""

from collections.abc import Iterator

from msgspec.structs import replace

from conformance.baselines.defects import Defect, DefectIndex, find_vanished, judge_cell
from conformance.baselines.selection import Run, SuiteRecords
from conformance.baselines.snapshots.environments import EnvironmentKey, first_recording
from conformance.baselines.snapshots.store import Store
from conformance.baselines.versions import is_release, releases_around
from conformance.data.case import as_names
from conformance.data.results import AccountItem, Cell, Environment, Finding, Status
from conformance.judge.verdict import Question
from conformance.report.diff.faults import find_reduced, find_spread


class Baselines:
    """What one suite has on record for one environment.

    A build between two releases is compared with both, and may be like either.
    """

    def __init__(self, run: Run, records: SuiteRecords, environment: Environment) -> None:
        self.records = records
        self._run = run
        self._history = DefectHistory(records, environment, run.options.defect)
        by_slug = {defect.slug: defect for defect in reversed(records.defects)}
        self._asked = by_slug.get(run.options.defect or "")  # None if this suite has no such entry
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

    def is_wanted(self, case: str, pipeline: str) -> bool:
        """Whether the cell has to be run, given the defect that `--defect` may name."""
        if self._asked is None:
            return not self._run.options.defect
        return self._history.may_show(self._asked, case, pipeline)

    def is_unrelated(self, cell: Cell) -> bool:
        """Whether the cell was run in search of a defect, and has nothing to say about it."""
        if self._asked is None or cell.status.is_bad or cell.shows(self._asked.slug):
            return False
        may_be_fixed = any(change.kind == "reduced" for change in cell.drift)
        return not (may_be_fixed or self._history.showed(self._asked, cell.case, cell.pipeline))

    def lacks_record(self, cell: Cell) -> bool:
        """Whether only running the cell could tell if it shows the defect that is asked for."""
        if self._asked is None or cell.status is Status.UNSUPPORTED:
            return False
        return not self._history.has_record(self._asked, cell.case, cell.pipeline)

    def compare(self, cell: Cell) -> Cell:
        """Return the cell with its differences from the records, as findings or as drift."""
        if cell.status is Status.ERROR:
            return cell
        fixed, changed = tuple(self._history.find_fixed(cell)), self._compare_snapshot(cell)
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
        compared = f"snapshots compared with {self._run.short(self.records.snapshots)}"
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


class DefectHistory:
    """The defects that one suite's cells showed on the releases around this torch."""

    def __init__(self, records: SuiteRecords, environment: Environment, asked: str | None) -> None:
        self._records, self._environment, self._asked = records, environment, asked
        releases = releases_around(environment.torch)
        self._earlier, self._later = releases[0], releases[-1]

    def _shown_on(self, release: str, case: str, pipeline: str) -> tuple[str, ...] | None:
        """Return the slugs that the cell showed on a release, or None if there is no record."""
        key = EnvironmentKey.of(release, self._environment.hardware)
        recorded = self._records.recorded
        for candidate in (key, recorded.nearest(key) if recorded else key):
            cells = self._records.shown.get(str(candidate), {}).get(case, {})
            if candidate.device == key.device and pipeline in cells:
                return cells[pipeline]
        return None

    def _release_before(self, defect: Defect) -> str:
        """Return the release from which fixes count: this one, or the last before this build.

        For a defect that is asked for, and that only the next release has, that one counts.
        """
        device = self._environment.device
        is_newer = defect.slug == self._asked and not defect.affects(self._earlier, device)
        return self._later if is_newer else self._earlier

    def has_record(self, defect: Defect, case: str, pipeline: str) -> bool:
        return self._shown_on(self._release_before(defect), case, pipeline) is not None

    def showed(self, defect: Defect, case: str, pipeline: str) -> bool:
        """Whether the cell pins the defect, or is on record for it."""
        release = self._release_before(defect)
        is_its_cell = defect.case == case and defect.pipeline == pipeline
        is_pin = is_its_cell and defect in self._records.pinned
        if is_pin and defect.affects(release, self._environment.device):
            return True
        return defect.slug in (self._shown_on(release, case, pipeline) or ())

    def may_show(self, defect: Defect, case: str, pipeline: str) -> bool:
        """Whether the cell has to be run to find all that show the defect, or have shown it."""
        return (
            self.showed(defect, case, pipeline)
            or defect.slug in (self._shown_on(self._later, case, pipeline) or ())
            or not self.has_record(defect, case, pipeline)
        )

    def find_fixed(self, cell: Cell) -> Iterator[Finding]:
        """Yield a finding for each defect that the cell showed, and is now free of."""
        if cell.status in (Status.ERROR, Status.UNSUPPORTED):
            return
        before = [
            defect
            for defect in self._records.defects
            if self.showed(defect, cell.case, cell.pipeline)
        ]
        still = DefectIndex(before).slugs_in([cell])
        for defect in before:
            if defect.slug not in still and not self._gave_way(defect, cell):
                message = f"this cell no longer shows {defect.slug}"
                yield Finding("known_defect", "fixed", expected=defect.slug, message=message)

    def _gave_way(self, defect: Defect, cell: Cell) -> bool:
        """Whether the cell has a new fault in the same field, or raises before it gets there."""
        records = [
            self._shown_on(release, cell.case, cell.pipeline)
            for release in (self._earlier, self._later)
        ]
        checks = {"capture", *(name for match in defect.match for name in as_names(match.check))}
        return any(
            not (
                finding.known and any(slugs is None or finding.known in slugs for slugs in records)
            )
            for finding in cell.findings
            if checks & {finding.check, finding.field}
        )
