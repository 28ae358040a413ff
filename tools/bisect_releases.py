"""Find the first torch release in which a cell changes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import click
from packaging.version import Version

from conformance.basics.errors import InputError
from conformance.commands import _shared as shared
from conformance.data.results import Report
from conformance.records.selection import resolve
from conformance.releases.interpreters import release_number
from conformance.releases.other_torch import Selection, report_on
from conformance.report.diff.reports import Diff, diff_reports
from conformance.report.diff.views import print_diff
from conformance.spec.options import RunOptions
from tools.project import EARLIER_RELEASES, recorded, run


def releases_between(old: str, new: str, listed: Sequence[str]) -> list[str]:
    if Version(old) >= Version(new):
        raise InputError(f"{old} is not older than {new}")
    inside = {each for each in listed if Version(old) < Version(each) < Version(new)}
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


@click.command()
@click.argument("old")
@click.argument("new")
@click.argument("case", type=shared.PATH)
@shared.pipeline_option
@shared.device_option
def main(old: str, new: str, case: Path, pipelines: tuple[str, ...], device: str) -> None:
    """Bisect the releases from OLD to NEW on CASE. Exits 1 if it does not change."""
    resolve(RunOptions((case,), pipelines=pipelines, no_snapshots=True))
    listed = [*EARLIER_RELEASES, *(each for all_ in recorded().releases.values() for each in all_)]
    releases = releases_between(release_number(old), release_number(new), listed)
    report = cache(partial(report_on, selection=Selection([case], pipelines, device, ["-n0"])))
    index = first_change(releases, report)
    if index is None:
        raise SystemExit(f"{case} is the same on {releases[0]} and {releases[-1]}")
    print_diff(diff_reports(report(releases[index - 1]), report(releases[index])))
    click.echo(f"\nfirst changed in {releases[index]}")


if __name__ == "__main__":
    run(main)
