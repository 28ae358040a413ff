"""Gathering the cells' results into one report, in the one process that writes files."""

from collections import defaultdict
from itertools import chain

import msgspec
import pytest
from msgspec.structs import replace

from conformance.baselines.accepted import accept_in_suite
from conformance.baselines.defects import DEFECTS_FILE, judge_cell
from conformance.baselines.ratings import add_defects
from conformance.baselines.selection import Run
from conformance.baselines.snapshots.store import NOT_LISTED, apply_report
from conformance.data.errors import InputError
from conformance.data.results import (
    REPORT_FORMAT,
    Cell,
    Report,
    Shard,
    Status,
    exit_status,
    sort_cells,
    unchecked,
)
from conformance.judge.verdict import Question
from conformance.report.fixes import defect_lines
from conformance.report.terminal import make_console, print_report
from conformance.report.wording import format_count
from conformance.run.cell import current_environment
from conformance.run.rerun import rerun_case
from conformance.run.suite.collection import cell_named
from conformance.run.suite.comparing import Baselines

_UNRECORDED = (
    "the known defects of {cells} are not recorded, so a fix is only noticed in the cell that "
    "pins the defect; to record them, run with --snapshot-update on a release of torch"
)


class Results:
    """The pytest plugin that builds the report, and updates snapshots if it is asked to."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.options = run.options
        self._cases = {case.id: case for case in run.cases}
        self.report: Report | None = None
        self.notes: list[str] = []
        self.error: InputError | None = None
        self._results: dict[str, Report] = {}  # of one cell each, by pytest's node id
        self._selected: set[str] = set()
        self._ready: set[object] = set()  # the workers that have loaded the cases

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:  # not a case's fault, which is a cell, but the harness's on this torch
            self.error = InputError(report.longreprtext)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selected.update(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: object, ids: list[str]) -> None:
        self._ready.add(node)
        self._selected.update(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object, error: object) -> None:
        if error and node not in self._ready:  # each replacement would die the same way
            pytest.exit(f"a worker died while starting: {error}", pytest.ExitCode.USAGE_ERROR)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if encoded := vars(report).pop("conformance", None):
            self._results[report.nodeid] = msgspec.json.decode(encoded, type=Report)
        elif report.failed and self._is_cell(report.nodeid):
            cell = self._lost_cell(report)
            environment = current_environment(self.options.device)
            self._results.setdefault(report.nodeid, Report(REPORT_FORMAT, environment, (cell,)))

    def _lost_cell(self, report: pytest.TestReport) -> Cell:
        """Make an `error` cell for one that sent no result, as when its worker was killed."""
        case, pipeline = cell_named(report.nodeid) or ("", "")
        rerun = rerun_case(self.run, self._cases[case], pipeline)
        reason = str(report.longrepr)
        return Cell(case, pipeline, Status.ERROR, reason=reason, rerun=rerun)

    def _is_cell(self, nodeid: str) -> bool:
        case, _ = cell_named(nodeid) or ("", "")
        return case in self._cases

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        whole = self._join_results(is_interrupted=exitstatus == pytest.ExitCode.INTERRUPTED)
        by_suite = {
            records.suite: Baselines(self.run, records, whole.environment)
            for records in self.run.records
        }
        ran = [(cell, by_suite[self._cases[cell.case].suite]) for cell in whole.cells]
        cells = tuple(cell for cell, baselines in ran if not baselines.history.is_unrelated(cell))
        defects = chain(*(records.defects for records in self.run.records))
        self.report = add_defects(replace(whole, cells=cells), defects)
        self.notes += dict.fromkeys(baselines.comparison for _, baselines in ran)
        if exitstatus == pytest.ExitCode.OK and unchecked(self.report):
            session.exitstatus = exit_status(self.report)
        try:
            if self.options.accept:
                self.report = self._accept(self.report)
            if self.options.update:
                self._update_snapshots(self.report)
        except InputError as error:
            self.error, session.exitstatus = error, pytest.ExitCode.USAGE_ERROR
        if self.options.defect and self.report.cells:
            if count := sum(baselines.history.lacks_record(cell) for cell, baselines in ran):
                self.notes.append(_UNRECORDED.format(cells=format_count(count, "cell")))
            self.notes += defect_lines(self.report, self.options.defect)

    def _join_results(self, *, is_interrupted: bool) -> Report:
        parts, options = list(self._results.values()), self.options
        unfinished = any(map(self._is_cell, self._selected - set(self._results)))
        empty_shard = Shard(*options.shard, selection="") if options.shard else None
        return Report(
            REPORT_FORMAT,
            parts[0].environment if parts else current_environment(options.device),
            sort_cells([cell for part in parts for cell in part.cells]),
            partial=unfinished or (is_interrupted and not parts),
            filtered=self.run.filtered or any(part.filtered for part in parts),
            shard=next((part.shard for part in parts if part.shard), empty_shard),
        )

    def _accept(self, report: Report) -> Report:
        """Add the new findings to their suites' files, and return the report with them as known."""
        for suite in (records.suite for records in self.run.records):
            own = [cell for cell in report.cells if self._cases[cell.case].suite == suite]
            count = accept_in_suite(suite, replace(report, cells=tuple(own)))
            entries = format_count(count, "entry")
            self.notes.append(f"added {entries} to {self.run.short(suite.root / DEFECTS_FILE)}")
        defects = {records.suite: records.suite.defects() for records in self.run.records}
        cells = tuple(
            judge_cell(cell, defects[self._cases[cell.case].suite], report.environment, Question())
            for cell in report.cells
        )
        return add_defects(replace(report, cells=cells), chain(*defects.values()))

    def _update_snapshots(self, report: Report) -> None:
        folders = {records.suite: records.snapshots for records in self.run.records}
        by_folder = defaultdict(list)
        for cell in report.cells:
            if folder := folders[self._cases[cell.case].suite]:
                by_folder[folder].append(cell)
        for folder, cells in by_folder.items():
            roots = [suite.root for suite, its_folder in folders.items() if its_folder == folder]
            update = apply_report(replace(report, cells=tuple(cells)), folder, roots)
            refused = f"; {len(update.refused)} refused, as they fail" if update.refused else ""
            written = format_count(len(update.written), "snapshot")
            self.notes.append(f"{written} written to {self.run.short(folder)}{refused}")
            if not update.is_listed:
                self.notes.append(f"torch {report.environment.torch} is {NOT_LISTED}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Print the summary under plain pytest. `conformance run` prints its own."""
        if terminalreporter.no_summary:
            return
        if self.report and self.report.cells:
            console = make_console()
            with console.capture() as captured:
                print_report(console, self.report, verbose=terminalreporter.verbosity > 0)
            terminalreporter.write(captured.get())
        for note in [*self.notes, *filter(None, [self.error])]:
            terminalreporter.write_line(str(note))
