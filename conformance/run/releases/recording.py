"""Recording a suite's snapshots: from runs on releases of torch, or from reports made elsewhere."""

import dataclasses
import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from conformance.baselines.drafts import draft_defects
from conformance.baselines.selection import resolve
from conformance.baselines.snapshots.environments import (
    EnvironmentKey,
    environment_key,
    read_recorded,
)
from conformance.baselines.snapshots.folder import is_pipeline_name
from conformance.baselines.snapshots.formats import in_common_format
from conformance.baselines.snapshots.store import (
    NOT_LISTED,
    Update,
    apply_report,
    require_release,
)
from conformance.data.errors import InputError
from conformance.data.files import write_without_loss
from conformance.data.options import RunOptions
from conformance.data.results import LOAD, Cell, Report
from conformance.report.diff.reports import Diff, diff_reports
from conformance.report.diff.views import print_diff, to_markdown
from conformance.report.json_file import read_report, to_json
from conformance.report.markdown import escape
from conformance.report.problems import describe_failure
from conformance.report.terminal import make_console, say
from conformance.report.wording import indent, join_names
from conformance.run.releases.interpreters import announce_installs, release_number
from conformance.run.releases.other_torch import report_on

_SHOWN = 20
REPORTS = Path("reports")


@dataclass(frozen=True)
class RecordedReport:
    """What recording one report did."""

    report: Report
    update: Update
    markdown: str


class SuiteUpdater:
    """Records one suite's snapshots in its folder."""

    def __init__(self, options: RunOptions) -> None:
        """Find the suite and its folder, and refuse bad input before any release is installed."""
        run, paths = resolve(dataclasses.replace(options, update=True)), options.paths
        if len(run.records) != 1:
            what = "cases of several suites" if run.records else "no case files"
            raise InputError(f"an update takes one suite: {what} in {', '.join(map(str, paths))}")
        (records,) = run.records
        assert records.snapshots is not None
        self.options, self.suite, self.folder = options, records.suite, records.snapshots

    def _choose_releases(self, named: Sequence[str]) -> list[str]:
        """List the releases to record: those named, or else all recorded ones.

        The default goes first, as the others are stored as differences from it.
        """
        listed, device = read_recorded(self.folder), self.options.device
        by_key = listed.by_key if listed else {}
        recorded = {release for key, release in by_key.items() if key.device == device}
        releases = set(map(release_number, named)) or recorded
        if not releases:
            raise InputError(f"no release is recorded on {device}: name one, such as 2.13.0")
        default = listed.default if listed else None
        return sorted(releases, key=lambda release: (release != default, Version(release)))

    def update_all(self, named: Sequence[str]) -> list[RecordedReport]:
        """Say what has to be installed, and then run and record each release."""
        releases, device = self._choose_releases(named), self.options.device
        neighbours = (self._find_neighbour(release, device) for release in releases)
        announce_installs([*releases, *(found[0] for found in neighbours if found)], device)
        return [self.update(release) for release in releases]

    def update(self, release: str) -> RecordedReport:
        """Run one release and record it. A new one is compared with its recorded neighbour."""
        entries = self.suite.own_defects()
        report = report_on(release, self.options)
        for added in self.suite.own_defects()[len(entries) :]:
            say(make_console(), f"accepted {added.slug}: {added.summary}")
        # Kept, so that a run of many minutes can be applied, diffed or rendered again.
        file = REPORTS / f"{report.environment.hardware}-{release}.json"
        file = write_without_loss(file, to_json(report), partial(_supersedes, report))
        say(make_console(), f"the run's report is in {file}")
        report, diff = self.fit(report), None
        if found := self._find_neighbour(release, report.environment.hardware):
            neighbour, device = found
            other = dataclasses.replace(self.options, device=device, accept=False)
            diff = diff_reports(report_on(neighbour, other), report)
        return self.record(report, diff)

    def _find_neighbour(self, release: str, hardware: str) -> tuple[str, str] | None:
        """Return the recorded release and device with which a new release is compared, if any."""
        listed = read_recorded(self.folder)
        if listed is None:
            return None
        nearest = listed.nearest(EnvironmentKey.of(release, hardware))
        found = listed.by_key[nearest], nearest.device
        # No option of a run selects the simulated GPU.
        return None if found == (release, hardware) or nearest.device == "simulated" else found

    def fit(self, report: Report) -> Report:
        """Check that a report is of this suite and of a release, and make it ready to record."""
        _require_recordable(report)
        cases = set(map(self.suite.case_id, self.suite.files()))
        foreign = [
            cell
            for cell in report.cells
            if cell.case not in cases
            or not (is_pipeline_name(cell.pipeline) or cell.pipeline == LOAD)
        ]
        if foreign:
            names = join_names(cell.name for cell in foreign)
            raise InputError(f"the report has cells that {self.suite.root} does not: {names}")
        filtered = report.filtered or cases != {cell.case for cell in report.cells}
        return replace(report, cells=tuple(map(_as_if_recorded, report.cells)), filtered=filtered)

    def record(self, report: Report, diff: Diff | None = None) -> RecordedReport:
        """Write a fitting report's snapshots, and say what that changed and what was refused."""
        if diff:
            print_diff(diff)
        update = apply_report(report, self.folder, [self.suite.root])
        drafts = draft_defects(update.refused, report.environment)
        name = f"drafts.{environment_key(report.environment)}.toml"
        file = write_without_loss(REPORTS / name, drafts) if drafts else None
        summary = _summarise(report, update, file)
        return RecordedReport(
            report, update, f"{to_markdown(diff)}\n{summary}" if diff else summary
        )


def _supersedes(report: Report, file: Path) -> bool:
    """Whether the report has a new result for every cell of the one in the file."""
    try:
        return {old.name for old in read_report(file).cells} <= {new.name for new in report.cells}
    except InputError:  # it is no report
        return False


def _require_recordable(report: Report) -> None:
    torch, device = report.environment.torch, report.environment.device
    try:
        require_release(report.environment)
    except InvalidVersion:
        raise InputError(f"the report's torch, {torch!r}, is no version") from None
    if device not in ("cpu", "cuda"):
        raise InputError(f"the report's device, {device!r}, is not known")


def _as_if_recorded(cell: Cell) -> Cell:
    """Make a finding of each defect that has vanished, as it is on a recorded release."""
    vanished = (finding for finding in cell.drift if finding.kind == "vanished")
    return replace(cell, findings=(*cell.findings, *vanished))


def _summarise(report: Report, update: Update, drafts: Path | None) -> str:
    """Print what was written and what was refused, and return the same as Markdown."""
    console = make_console()
    title = f"Snapshots of torch {report.environment.torch} ({report.environment.device_text})"
    changes = [*_changes(update.written)]
    closing = [*_closing(report, update, drafts)]
    say(console, f"\n{title}", "bold")
    say(console, "\n".join(indent(changes or ["no change"])))
    for cell in update.refused[:_SHOWN]:
        say(console, f"\nREFUSED {cell.name}", "bold red")
        say(console, "\n".join(indent(describe_failure(cell).splitlines())))
    say(console, "\n" + "\n".join(closing), "bold red" if update.refused else "bold green")

    refusals = [f"refused: {cell.name}" for cell in update.refused[:_SHOWN]]
    items = [*map(escape, changes + refusals), *closing]
    return "\n".join([f"## {title}", "", *(f"- {item}" for item in items), ""])


def _changes(written: Sequence[tuple[Cell, str | None]]) -> Iterator[str]:
    """Describe the changed snapshots, with one line for all that begin to differ alike."""
    groups = defaultdict(list)
    for cell, old in written:
        groups["new" if old is None else _change(old, cell.snapshot or "")].append(cell.name)
    for what, names in sorted(groups.items(), key=lambda group: -len(group[1]))[:_SHOWN]:
        yield f"{join_names(names)}: {what}"
    if len(groups) > _SHOWN:
        yield f"and {len(groups) - _SHOWN} more changes, which `git diff` shows"


def _change(old: str, new: str) -> str:
    """Describe the first rows that differ."""
    was, now = map(str.splitlines, in_common_format(old, new))
    for tag, i, j, k, m in difflib.SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        if tag != "equal":
            sides = (("-", was[i:j]), ("+", now[k:m]))
            return "  ".join(f"{sign} {lines[0].strip()}" for sign, lines in sides if lines)
    return "another format"


def _closing(report: Report, update: Update, drafts: Path | None) -> Iterator[str]:
    written, refused = len(update.written), len(update.refused)
    yield f"{written} written, {len(report.cells) - written - refused} unchanged, {refused} refused"
    if drafts:
        yield f"entries for the new findings are drafted in {drafts}; or pass --accept"
    if update.recorded_environment:
        yield "added to the recorded releases"
    elif not update.is_listed:
        yield NOT_LISTED
