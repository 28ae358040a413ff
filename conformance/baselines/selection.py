"""Resolving a run's options against the file system, once. Bad input is refused here."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.baselines.defects import Defect
from conformance.baselines.snapshots.environments import RecordedReleases, read_recorded
from conformance.baselines.snapshots.folder import (
    ShownDefects,
    read_shown,
    require_listing,
    require_writable,
)
from conformance.baselines.suite import Suite, case_files, locate
from conformance.data.errors import InputError, unknown
from conformance.data.options import RunOptions
from conformance.data.pipelines import PROBE, check_pipeline_name


@dataclass(frozen=True)
class SelectedCase:
    id: str
    file: Path
    suite: Suite


@dataclass(frozen=True)
class SuiteRecords:
    """The known defects and snapshots of one suite that apply to this run."""

    suite: Suite
    defects: tuple[Defect, ...]  # those that explain findings
    pinned: tuple[Defect, ...]  # those that its cases must still show
    snapshots: Path | None
    # These two are read even if no snapshot is compared.
    recorded: RecordedReleases | None
    shown: dict[str, ShownDefects]  # by environment


@dataclass(frozen=True)
class Run:
    """A resolved run: all that a worker needs, on any machine. Every path is absolute."""

    options: RunOptions
    here: Path  # where the run was started
    cases: tuple[SelectedCase, ...]
    records: tuple[SuiteRecords, ...]
    filtered: bool  # its options leave out some cells of its suites

    def short(self, path: Path) -> str:
        """Return the path from the folder in which the run was started, if it is inside that."""
        return str(path.relative_to(self.here) if path.is_relative_to(self.here) else path)


def resolve(options: RunOptions) -> Run:
    """Check the options, and find the cases that they select and their suites' records."""
    for name in set(options.pipelines) - {PROBE}:
        check_pipeline_name(name)
    if options.no_snapshots and (options.update or options.snapshots):
        raise InputError("--no-snapshots contradicts --snapshots and --snapshot-update")
    if options.strict and options.accept:
        raise InputError("--strict fails on known defects too, so it contradicts --accept")
    located = dict(locate(path, options.root) for path in options.paths)
    by_path = {path: select_cases(path, suite) for path, suite in located.items()}
    # A case may be named twice, also through a link.
    once = {
        (case.id, case.file.resolve()): case for selected in by_path.values() for case in selected
    }
    cases = tuple(once.values())
    _require_distinct(cases)
    options = replace(
        options,
        paths=tuple(path for path, selected in by_path.items() if set(selected) & set(cases)),
        root=options.root and options.root.absolute(),
        snapshots=options.snapshots and options.snapshots.absolute(),
    )
    suites = dict.fromkeys(case.suite for case in cases)
    whole = {case.file for case in cases} >= {file for suite in suites for file in suite.files()}
    filtered = any((options.pipelines, options.keyword, options.defect, options.cells, not whole))
    records = tuple(_read_records(suite, options) for suite in suites)
    slugs = {defect.slug for of_suite in records for defect in of_suite.defects}
    if options.defect is not None and records and options.defect not in slugs:
        raise unknown("known defect", options.defect, slugs)
    return Run(options, Path.cwd(), cases, records, filtered)


def select_cases(path: Path, suite: Suite) -> list[SelectedCase]:
    return [SelectedCase(suite.case_id(file), file, suite) for file in case_files(path)]


def _require_distinct(cases: tuple[SelectedCase, ...]) -> None:
    ids = Counter(case.id for case in cases)
    if twice := [case for case, count in ids.items() if count > 1]:
        raise InputError(f"two files have the id {twice[0]!r}; pass a folder that holds both")


def _read_records(suite: Suite, options: RunOptions) -> SuiteRecords:
    defects = suite.defects(), suite.own_defects()
    folder = options.snapshots or (
        suite.snapshots_to_record() if options.update else suite.snapshots
    )
    if folder is None:
        return SuiteRecords(suite, *defects, None, None, {})
    if not options.no_snapshots:
        require_listing(folder)
    if options.update:
        require_writable(folder)
    compared = None if options.no_snapshots else folder
    return SuiteRecords(suite, *defects, compared, read_recorded(folder), read_shown(folder))
