"""Record snapshots: from runs on torch releases, or from reports that were made elsewhere."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from conformance.basics.errors import InputError
from conformance.basics.files import write_atomically
from conformance.commands import _shared as shared
from conformance.data.results import LOAD, Cell, Report
from conformance.records.drafts import draft_defects
from conformance.records.selection import resolve
from conformance.records.snapshots.environments import EnvironmentKey, environment_key
from conformance.records.snapshots.formats import comparable
from conformance.records.snapshots.store import Store, open_store
from conformance.records.snapshots.update import NOT_LISTED, Update, apply_report, require_release
from conformance.records.suite import Suite
from conformance.releases.interpreters import release_number
from conformance.releases.other_torch import Selection, report_on
from conformance.report.diff.reports import Diff, diff_reports
from conformance.report.diff.views import print_diff, span, to_markdown
from conformance.report.json_file import read_report, to_json
from conformance.report.terminal import make_console, say
from conformance.report.wording import failure_text, names_text
from conformance.spec.options import RunOptions
from conformance.spec.pipelines import BACKEND_PREFIX, FLOW_PREFIX, PROBE, pipeline_names
from tools.project import CASES, REPORTS, SNAPSHOTS, recorded, run

_SHOWN = 20


@dataclass(frozen=True)
class Outcome:
    report: Report
    update: Update
    markdown: str


def update_release(release: str, selection: Selection) -> Outcome:
    """Run one release and record it. A new one is compared with its recorded neighbour."""
    report = report_on(release, selection)
    # Kept, so that a run of many minutes can be applied, diffed or rendered again.
    write_atomically(REPORTS / f"{selection.device}-{release}.json", to_json(report))
    return record(report, _diff_with_neighbour(release, report, selection))


def _diff_with_neighbour(release: str, report: Report, selection: Selection) -> Diff | None:
    listed = recorded()
    nearest = listed.nearest(environment_key(report.environment))
    releases = next(all_ for device, all_ in listed.releases.items() if device == nearest.device)
    neighbour = next(
        each for each in releases if EnvironmentKey.of(each, nearest.device) == nearest
    )
    if (neighbour, nearest.device) == (release, selection.device):
        return None
    other = Selection(selection.paths, selection.pipelines, nearest.device, selection.options)
    return diff_reports(report_on(neighbour, other), report)


def record(report: Report, diff: Diff | None = None) -> Outcome:
    """Write the report's snapshots, and say what that changed and what was refused."""
    report = _for_this_checkout(report)
    store = open_store(SNAPSHOTS, report.environment)
    before = {(c.case, c.pipeline): _before(store, c) for c in report.cells}
    if diff:
        print_diff(diff)
    update = apply_report(report, SNAPSHOTS)

    console = make_console()
    title = f"Snapshots of torch {report.environment.torch} ({report.environment.device_text})"
    changes = [*_changes(update.written, before)]
    refusals = [f"refused: {_name(cell)}" for cell in update.refused]
    closing = [*_closing(report, update)]
    say(console, f"\n{title}", "bold")
    say(console, "\n".join(f"  {line}" for line in changes) or "  no change")
    for cell in update.refused[:_SHOWN]:
        say(console, f"\nREFUSED {_name(cell)}", "bold red")
        say(console, "\n".join(f"  {line}" for line in failure_text(cell).splitlines()))
    say(console, "\n" + "\n".join(closing), "bold red" if update.refused else "bold green")

    items = [*map(span, changes + refusals[:_SHOWN]), *closing]
    summary = "\n".join([f"## {title}", "", *(f"- {item}" for item in items), ""])
    return Outcome(report, update, f"{to_markdown(diff)}\n{summary}" if diff else summary)


def _before(store: Store, cell: Cell) -> str | None:
    files = store.cell_files(cell.case, cell.pipeline)
    return files.text_if_intact(str(store.source(files)))


def _for_this_checkout(report: Report) -> Report:
    """Check a report that was made elsewhere, and fit it to this checkout's cases and releases."""
    try:
        require_release(report.environment)
    except InvalidVersion:
        raise InputError(
            f"the report's torch, {report.environment.torch!r}, is no version"
        ) from None
    if report.environment.device not in ("cpu", "cuda"):
        raise InputError(f"the report's device, {report.environment.device!r}, is not known")
    suite = Suite.around(CASES)
    cases = set(map(suite.case_id, suite.files()))
    pipelines = {*pipeline_names(), PROBE, LOAD}
    built_in = (c for c in report.cells if not c.pipeline.startswith((BACKEND_PREFIX, FLOW_PREFIX)))
    unknown = {cell.pipeline for cell in built_in} - pipelines
    if foreign := [c for c in report.cells if c.case not in cases or c.pipeline in unknown]:
        raise InputError(
            f"the report has cells that {CASES} does not: {names_text(map(_name, foreign))}"
        )

    def strict(cell: Cell) -> Cell:
        # A defect that vanished is mere drift now, but would fail once the release is recorded.
        vanished = (each for each in cell.drift if each.check == "known_defect")
        return replace(cell, findings=(*cell.findings, *vanished))

    filtered = report.filtered or cases != {cell.case for cell in report.cells}
    return replace(report, cells=tuple(map(strict, report.cells)), filtered=filtered)


def _changes(written: tuple[Cell, ...], before: dict[tuple[str, str], str | None]) -> Iterator[str]:
    """Describe the changed snapshots, with one line for all that begin to differ alike."""
    groups = defaultdict(list)
    for cell in written:
        old = before[cell.case, cell.pipeline]
        groups["new" if old is None else _change(old, cell.snapshot or "")].append(_name(cell))
    for what, names in sorted(groups.items(), key=lambda group: -len(group[1]))[:_SHOWN]:
        yield f"{names_text(names)}: {what}"
    if len(groups) > _SHOWN:
        yield f"and {len(groups) - _SHOWN} more changes: see `git diff {SNAPSHOTS}`"


def _change(old: str, new: str) -> str:
    """Describe the first rows that differ."""
    was, now = map(str.splitlines, comparable(old, new))
    for tag, i, j, k, m in difflib.SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        if tag != "equal":
            sides = (("-", was[i:j]), ("+", now[k:m]))
            return "  ".join(f"{sign} {lines[0].strip()}" for sign, lines in sides if lines)
    return "another format"


def _closing(report: Report, update: Update) -> Iterator[str]:
    written, refused = len(update.written), len(update.refused)
    yield f"{written} written, {len(report.cells) - written - refused} unchanged, {refused} refused"
    file = REPORTS / f"drafts.{environment_key(report.environment)}.toml"
    if drafts := draft_defects(update.refused, report.environment):
        write_atomically(file, drafts)
        yield f"known-defect entries for the refused cells are drafted in {file}"
    if update.recorded_environment:
        yield "added to the recorded releases: rerun `python -m tools.docs.known_defects`"
    elif not update.is_listed:
        yield NOT_LISTED


def _name(cell: Cell) -> str:
    return f"{cell.case} [{cell.pipeline}]"


def _releases(named: list[str], device: str) -> list[str]:
    """List the releases to record. The default goes first, as the others are stored as diffs."""
    listed = recorded()
    on_device = [each for name, all_ in listed.releases.items() if name == device for each in all_]
    releases = set(map(release_number, named)) or on_device
    if not releases:
        raise InputError(f"no release is recorded on {device}: name one")
    return sorted(releases, key=lambda each: (each != listed.default, Version(each)))


@click.command()
@click.argument("targets", nargs=-1, metavar="[RELEASE]... [PATH]...")
@click.option(
    "--report", "files", type=shared.FILE, multiple=True, help="Apply this report; run nothing."
)
@shared.pipeline_option
@shared.device_option
@click.option("-k", "keyword", default="", metavar="EXPR", help="Select by id, pipeline or tag.")
@click.option("-n", "workers", type=click.IntRange(min=0), help="Workers; one per core by default.")
@click.option("--markdown", type=shared.UPDATE_SUMMARY, help="Write the summary as Markdown.")
def main(
    targets: tuple[str, ...],
    files: tuple[Path, ...],
    pipelines: tuple[str, ...],
    device: str,
    keyword: str,
    workers: int | None,
    markdown: Path | None,
) -> None:
    """Record the snapshots of RELEASES, or of all recorded ones. Exits 1 if a cell is refused."""
    if files and (targets or pipelines or keyword):
        raise InputError("--report applies a whole report: it takes no release, path or filter")
    if files:
        reports = [read_report(file) for file in files]
        for report in reports:
            _for_this_checkout(report)  # so that a bad one stops all before any is applied
        outcomes = [record(report) for report in reports]
    else:
        named = [each for each in targets if each[:1].isdigit()]
        paths = tuple(Path(each) for each in targets if each not in named) or (CASES,)
        resolve(RunOptions(paths, pipelines=pipelines, no_snapshots=True))
        options = ["-k", keyword, *[f"-n{workers}"] * (workers is not None)]
        selection = Selection(paths, pipelines, device, options)
        outcomes = [update_release(release, selection) for release in _releases(named, device)]
    if markdown:
        write_atomically(markdown, "\n".join(each.markdown for each in outcomes))
    raise SystemExit(1 if any(each.update.refused for each in outcomes) else 0)


if __name__ == "__main__":
    run(main)
