"""Gathering the cells' results into one report, in the one process that writes files."""

from collections import defaultdict
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from conformance.basics.errors import InputError
from conformance.data.results import REPORT_FORMAT, Cell, Report, Shard, Status
from conformance.execution.cell import current_environment
from conformance.plugin.collection import Delivery, cell_named
from conformance.records.options import RunOptions
from conformance.records.snapshots.update import apply_report
from conformance.report.terminal import make_console, print_report
from conformance.spec.pipelines import in_order


class Results:
    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.report: Report | None = None
        self.notes: list[str] = []
        self.error: InputError | None = None
        self._deliveries: dict[str, Delivery] = {}
        self._selected: set[str] = set()
        self._ready: set[object] = set()  # the workers that have loaded the cases

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:  # not a case's fault, which is a cell, but the harness's on this torch
            self.notes.append(report.longreprtext)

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
            self._deliveries[report.nodeid] = msgspec.json.decode(encoded, type=Delivery)
        elif report.failed and self._is_cell(report.nodeid):
            cell = self._lost_cell(report)
            environment = current_environment(self.options.device)
            self._deliveries.setdefault(report.nodeid, Delivery(cell, environment, None, {}, None))

    def _lost_cell(self, report: pytest.TestReport) -> Cell:
        """For a cell that delivered no result, as when its worker was killed."""
        case, pipeline = cell_named(report.nodeid) or ("", "")
        reruns = (
            self.options.rerun_command(file, suite, pipeline)
            for file, suite in self.options.files().items()
            if suite.case_id(file) == case
        )
        reason = str(report.longrepr)
        return Cell(case, pipeline, Status.ERROR, reason=reason, rerun=next(reruns, ""))

    def _is_cell(self, nodeid: str) -> bool:
        named = cell_named(nodeid)
        return named is not None and nodeid.partition("::")[0].endswith(f"{named[0]}.py")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        deliveries = list(self._deliveries.values())
        order = in_order(each.cell.pipeline for each in deliveries)
        deliveries.sort(key=lambda each: (each.cell.case, order.index(each.cell.pipeline)))
        unfinished = any(map(self._is_cell, self._selected - set(self._deliveries)))
        self.report = Report(
            format=REPORT_FORMAT,
            environment=deliveries[0].environment
            if deliveries
            else current_environment(self.options.device),
            cells=tuple(each.cell for each in deliveries),
            partial=unfinished or (exitstatus == pytest.ExitCode.INTERRUPTED and not deliveries),
            filtered=self.options.is_filtered,
            shard=self._shard(deliveries),
            defects={slug: text for each in deliveries for slug, text in each.defects.items()},
        )
        if self.options.update:
            try:
                self._update_snapshots(self.report, deliveries)
            except InputError as error:
                self.error, session.exitstatus = error, pytest.ExitCode.USAGE_ERROR

    def _shard(self, deliveries: list[Delivery]) -> Shard | None:
        empty = Shard(*self.options.shard, selection="") if self.options.shard else None
        return next((each.shard for each in deliveries if each.shard), empty)

    def _update_snapshots(self, report: Report, deliveries: list[Delivery]) -> None:
        by_folder = defaultdict(list)
        for each in deliveries:
            by_folder[each.snapshots].append(each.cell)
        lost = by_folder.pop(None, [])  # their worker died
        for folder, cells in by_folder.items():
            update = apply_report(replace(report, cells=(*cells, *lost)), Path(folder or ""))
            refused = f"; {len(update.refused)} refused, as they fail" if update.refused else ""
            self.notes.append(f"{len(update.written)} snapshots written to {folder}{refused}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """For plain pytest, which has listed the failures itself. `conformance run` skips it."""
        if terminalreporter.no_summary:
            return
        if self.report and self.report.cells:
            console = make_console()
            with console.capture() as captured:
                print_report(console, self.report, failures=False)
            terminalreporter.write(captured.get())
        for note in [*self.notes, *filter(None, [self.error])]:
            terminalreporter.write_line(str(note))
