"""Finding the first release of torch in which a case changes, and the baseline for a commit."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.version import Version

from conformance.baselines.selection import Run, resolve
from conformance.baselines.suite import shipped_releases
from conformance.data.errors import InputError
from conformance.data.options import RunOptions
from conformance.data.pipelines import PROBE
from conformance.data.results import Report
from conformance.report.diff.cells import is_checked
from conformance.report.diff.reports import Diff, diff_reports
from conformance.report.json_file import read_report


def known_releases(run: Run) -> list[str]:
    """List the releases that the run's suites or the shipped one record."""
    lists = filter(None, [shipped_releases(), *(of_suite.recorded for of_suite in run.records)])
    return [release for recorded in lists for release in recorded.by_key.values()]


def releases_between(old: str, new: str, listed: Sequence[str]) -> list[str]:
    if Version(old) >= Version(new):
        raise InputError(f"{old} is not older than {new}")
    inside = {release for release in listed if Version(old) < Version(release) < Version(new)}
    return [old, *sorted(inside, key=Version), new]


def first_change(releases: Sequence[str], report: Callable[[str], Report]) -> int | None:
    """Return the index of the first release that differs from the oldest, if the newest does."""

    def diff(release: str) -> Diff:
        return diff_reports(report(releases[0]), report(release))

    whole = diff(releases[-1])
    if not (whole.regressions or whole.fixes or whole.harmless):
        return None

    def changed(release: str) -> bool:
        # Harmless changes count only where there is no other kind to look for.
        found = diff(release)
        harmless = found.harmless and not (whole.regressions or whole.fixes)
        return bool(found.regressions or found.fixes or harmless)

    return bisect_left(releases, True, lo=1, hi=len(releases) - 1, key=changed)


def old_results(file: Path, case: Path, pipelines: tuple[str, ...]) -> Report:
    """Read a report, and keep only the cells of this case that it has checked."""
    run = resolve(RunOptions((case,), pipelines=pipelines, no_snapshots=True))
    report, name = read_report(file), run.cases[0].id
    cells = [cell for cell in report.cells if cell.case == name and is_checked(cell)]
    cells = [cell for cell in cells if not pipelines or cell.pipeline in (*pipelines, PROBE)]
    if not cells:
        raise InputError(f"{file} has no result for {name} {' '.join(pipelines)}")
    return Report(report.format, report.environment, tuple(cells))
