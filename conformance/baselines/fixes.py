"""Which known defects a cell showed when it was recorded, and which of those are now fixed."""

from collections.abc import Iterator

from conformance.baselines.defects import Defect, DefectIndex
from conformance.baselines.selection import SuiteRecords
from conformance.baselines.snapshots.environments import EnvironmentKey
from conformance.baselines.versions import releases_around
from conformance.data.case import as_names
from conformance.data.results import Cell, Environment, Finding, Status


class DefectHistory:
    """The defects that one suite's cells showed on the releases around this torch."""

    def __init__(self, records: SuiteRecords, environment: Environment, asked: str | None) -> None:
        self._records, self._environment, self._asked = records, environment, asked
        releases = releases_around(environment.torch)
        self._earlier, self._later = releases[0], releases[-1]

    def _on(self, release: str, case: str, pipeline: str) -> tuple[str, ...] | None:
        """Return the slugs that the cell showed on a release, or None if there is no record."""
        key = EnvironmentKey.of(release, self._environment.hardware)
        recorded = self._records.recorded
        for each in (key, recorded.nearest(key) if recorded else key):
            cells = self._records.shown.get(str(each), {}).get(case, {})
            if each.device == key.device and pipeline in cells:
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
        return self._on(self._release_before(defect), case, pipeline) is not None

    def showed(self, defect: Defect, case: str, pipeline: str) -> bool:
        """Whether the cell pins the defect, or is on record for it."""
        release = self._release_before(defect)
        is_pin = (defect.case, defect.pipeline) == (
            case,
            pipeline,
        ) and defect in self._records.pinned
        if is_pin and defect.affects(release, self._environment.device):
            return True
        return defect.slug in (self._on(release, case, pipeline) or ())

    def may_show(self, defect: Defect, case: str, pipeline: str) -> bool:
        """Whether the cell has to be run to find all that show the defect, or have shown it."""
        return (
            self.showed(defect, case, pipeline)
            or defect.slug in (self._on(self._later, case, pipeline) or ())
            or not self.has_record(defect, case, pipeline)
        )

    def fixed(self, cell: Cell) -> Iterator[Finding]:
        """Yield a finding for each defect that the cell showed, and is now free of."""
        if cell.status in (Status.ERROR, Status.UNSUPPORTED):
            return
        before = [d for d in self._records.defects if self.showed(d, cell.case, cell.pipeline)]
        still = DefectIndex(before).slugs_in([cell])
        for defect in before:
            if defect.slug not in still and not self._gave_way(defect, cell):
                message = f"this cell no longer shows {defect.slug}"
                yield Finding("known_defect", "fixed", expected=defect.slug, message=message)

    def _gave_way(self, defect: Defect, cell: Cell) -> bool:
        """Whether the cell has a new fault in the same field, or raises before it gets there."""
        records = [self._on(e, cell.case, cell.pipeline) for e in (self._earlier, self._later)]
        checks = {"capture", *(name for each in defect.match for name in as_names(each.check))}
        return any(
            not (each.known and any(slugs is None or each.known in slugs for slugs in records))
            for each in cell.findings
            if checks & {each.check, each.field}
        )
