"""Which known defects a cell is now free of, by the lists of defects in a snapshot folder."""

from collections.abc import Iterator

from conformance.baselines.defects import Defect, DefectIndex
from conformance.baselines.selection import SuiteRecords
from conformance.baselines.snapshots.environments import EnvironmentKey
from conformance.baselines.versions import releases_around
from conformance.data.case import as_names
from conformance.data.results import Cell, Environment, Finding, Status
from conformance.report.diff.cells import is_checked


class DefectHistory:
    """The defects that one suite's cells showed on the releases around this torch.

    `asked` is the slug that `--defect` names, if any.
    """

    def __init__(self, records: SuiteRecords, environment: Environment, asked: str | None) -> None:
        self._records, self._environment, self._slug = records, environment, asked
        # None too if this suite has no such entry.
        self._asked = next((defect for defect in records.defects if defect.slug == asked), None)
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
        is_newer = defect.slug == self._slug and not defect.affects(self._earlier, device)
        return self._later if is_newer else self._earlier

    def _has_record(self, defect: Defect, case: str, pipeline: str) -> bool:
        return self._shown_on(self._release_before(defect), case, pipeline) is not None

    def _showed(self, defect: Defect, case: str, pipeline: str) -> bool:
        """Whether the cell pins the defect, or is on record for it."""
        release = self._release_before(defect)
        is_its_cell = defect.case == case and defect.pipeline == pipeline
        is_pin = is_its_cell and defect in self._records.pinned
        if is_pin and defect.affects(release, self._environment.device):
            return True
        return defect.slug in (self._shown_on(release, case, pipeline) or ())

    def is_wanted(self, case: str, pipeline: str) -> bool:
        """Whether the cell has to be run to find all that show the defect, or have shown it."""
        if self._asked is None:
            return not self._slug
        return (
            self._showed(self._asked, case, pipeline)
            or self._slug in (self._shown_on(self._later, case, pipeline) or ())
            or not self._has_record(self._asked, case, pipeline)
        )

    def is_unrelated(self, cell: Cell) -> bool:
        """Whether the cell was run in search of a defect, and has nothing to say about it."""
        if self._asked is None or cell.status.is_bad or cell.shows(self._asked.slug):
            return False
        may_be_fixed = any(change.kind == "reduced" for change in cell.drift)
        return not (may_be_fixed or self._showed(self._asked, cell.case, cell.pipeline))

    def lacks_record(self, cell: Cell) -> bool:
        """Whether only running the cell could tell if it shows the defect that is asked for."""
        if self._asked is None or cell.status is Status.UNSUPPORTED:
            return False
        return not self._has_record(self._asked, cell.case, cell.pipeline)

    def find_fixed(self, cell: Cell) -> Iterator[Finding]:
        """Yield a finding for each defect that the cell showed, and is now free of."""
        if not is_checked(cell):
            return
        before = [
            defect
            for defect in self._records.defects
            if self._showed(defect, cell.case, cell.pipeline)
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
