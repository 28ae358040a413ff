"""Collecting each cell of a case file as a pytest item, and running it."""

import hashlib
import random
import re
from collections import Counter
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from conformance.baselines.ratings import add_defects
from conformance.baselines.selection import Run, SelectedCase
from conformance.baselines.suite import Suite
from conformance.data.errors import InputError
from conformance.data.links import is_within, path_aliases
from conformance.data.pipelines import FLOW_PREFIX, PROBE
from conformance.data.results import LOAD, REPORT_FORMAT, Cell, Environment, Report, Shard, Status
from conformance.report.problems import describe_failure
from conformance.report.wording import list_defects
from conformance.run.cell import CellRequest, current_environment
from conformance.run.loading import Description
from conformance.run.rerun import rerun_case
from conformance.run.runner import CaseProcess, Runner
from conformance.run.suite.comparing import Baselines

# Warming a pipeline costs about as much as running this many of its cells cold.
_WORTH_WARMING = 4
_CELL_ID = re.compile(r"::(.*)\[([^\[\]]*)\]$")


def cell_named(nodeid: str) -> tuple[str, str] | None:
    """Return the case and pipeline in a pytest node id, or None if it is no cell's."""
    match = _CELL_ID.search(nodeid)
    return (match[1], match[2]) if match else None


class Collection:
    """The pytest plugin that collects cells, and holds what the cells of a worker share."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.options = run.options
        self.cases = {case.file: case for case in run.cases}
        self.runner = Runner(run.options.device, run.options.limits)
        self.describe = self.runner.describer(self.cases)
        self.shard: Shard | None = None
        self.cells_per_pipeline: Counter[str] = Counter()
        self.offered: dict[str, list[str]] = {}  # the pipelines of each case that was collected
        self.filtered = False
        self._other_shards: set[tuple[str, str]] = set()

    @cached_property
    def environment(self) -> Environment:
        return current_environment(self.options.device)

    @cached_property
    def baselines(self) -> dict[Suite, Baselines]:
        return {
            records.suite: Baselines(self.run, records, self.environment)
            for records in self.run.records
        }

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        others = yield
        # A link inside a suite is a case under the link's own name.
        if case := next(filter(None, map(self.cases.get, path_aliases(file_path))), None):
            # In place of pytest's own collector, which would import the file into this process.
            return [CaseFile.from_parent(parent, path=file_path, case=case, collection=self)]
        return [] if self.options.only_cases else others

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> pytest.Dir | None:
        """Collect a folder of cases as a plain folder, so that pytest imports no `__init__.py`."""
        ours = self.options.only_cases or is_within(path, self.options.paths)
        return pytest.Dir.from_parent(parent, path=path) if ours else None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.options.shard:
            items[:] = self._take_shard(items, *self.options.shard)
        if self.options.shuffle is not None:
            random.Random(self.options.shuffle).shuffle(items)
        self.cells_per_pipeline.update(i.pipeline for i in items if isinstance(i, CellItem))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Note whether cells were left out, which pytest can do in many ways (`--deselect`)."""
        kept = {(i.pipeline, i.case) for i in session.items if isinstance(i, CellItem)}
        offered = {
            (pipeline, case) for case, pipelines in self.offered.items() for pipeline in pipelines
        }
        left_out = offered - kept - self._other_shards
        self.filtered = bool(left_out) or len(self.offered) < len(self.cases)

    def _take_shard(self, items: list[pytest.Item], index: int, count: int) -> list[pytest.Item]:
        """Return the items of one shard.

        Cells are dealt out pipeline by pipeline, so that each shard gets its share of the slow
        ones.
        """
        cells = sorted((i.pipeline, i.case) for i in items if isinstance(i, CellItem))
        self.shard = Shard(index, count, hashlib.sha256(repr(cells).encode()).hexdigest()[:16])
        ours = set(cells[index - 1 :: count])
        self._other_shards = set(cells) - ours
        return [i for i in items if not isinstance(i, CellItem) or (i.pipeline, i.case) in ours]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CellItem) and call.when == "call" and item.result:
            # pytest-xdist carries a report's extra attributes, if they are plain.
            vars(report)["conformance"], item.result = item.result, None
        return report

    def pipelines(self, case: SelectedCase, description: Description) -> list[str]:
        """Return the pipelines in which this run has a cell of the case."""
        if description.error:
            return [LOAD]
        return [
            pipeline
            for pipeline in self._asked_pipelines(description)
            if self._is_wanted(case, pipeline)
        ]

    def _is_wanted(self, case: SelectedCase, pipeline: str) -> bool:
        if self.options.cells and (case.id, pipeline) not in self.options.cells:
            return False
        return self.baselines[case.suite].history.is_wanted(case.id, pipeline)

    def _asked_pipelines(self, description: Description) -> list[str]:
        asked = self.options.pipelines
        if description.any_pipeline and asked:
            return [n for n in dict.fromkeys(asked) if n != PROBE and not n.startswith(FLOW_PREFIX)]
        return [name for name in description.pipelines if not asked or name in asked]


class CaseFile(pytest.File):
    """Collects the cells of one case file, and owns the process that runs them."""

    def __init__(self, *, case: SelectedCase, collection: Collection, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case
        self.collection = collection

    def setup(self) -> None:
        # All pipelines before the first case, so that every case starts from the same state.
        counts = self.collection.cells_per_pipeline
        self.collection.runner.warm(
            pipeline for pipeline in counts if counts[pipeline] >= _WORTH_WARMING
        )
        self.process = CaseProcess(self.collection.runner, self.case.file)
        self.addfinalizer(self.process.close)

    def collect(self) -> Iterator[pytest.Item]:
        try:
            description, case = self.collection.describe(self.case.file), self.case.id
        except InputError as error:  # about this torch, as an error in the file is described
            raise self.CollectError(str(error)) from None
        self.collection.offered[case] = self.collection.pipelines(self.case, description)
        for pipeline in self.collection.offered[case]:
            item = CellItem.from_parent(self, case=case, pipeline=pipeline, description=description)
            item.extra_keyword_matches.update(description.tags)
            yield item


class CellItem(pytest.Item):
    """One cell as a pytest test. A known defect is an xfail, and `unsupported` is a skip."""

    parent: CaseFile

    def __init__(
        self, *, case: str, pipeline: str, description: Description, **kwargs: Any
    ) -> None:
        super().__init__(name=f"{case}[{pipeline}]", **kwargs)
        self.case = case
        self.pipeline = pipeline
        self.description = description
        self.result: str | None = None  # a report of this one cell, as JSON

    def runtest(self) -> None:
        collection, case = self.parent.collection, self.parent.case
        baselines = collection.baselines[case.suite]
        rerun = rerun_case(collection.run, case, self.pipeline)
        cell = replace(self._run(collection, baselines), rerun=rerun)
        result = Report(
            REPORT_FORMAT,
            collection.environment,
            (cell,),
            filtered=collection.filtered,
            shard=collection.shard,
        )
        self.result = msgspec.json.encode(result).decode()
        if cell.status.is_bad:
            met = add_defects(result, baselines.records.defects)
            pytest.fail(describe_failure(cell, met.defects, met.ratings), pytrace=False)
        if cell.status is Status.KNOWN:
            # Not `pytest.xfail`, for which pytest parses the source of every frame.
            raise pytest.xfail.Exception(", ".join(list_defects(cell)), pytrace=False)
        if cell.status is Status.UNSUPPORTED:
            pytest.skip(cell.reason or "")

    def _run(self, collection: Collection, baselines: Baselines) -> Cell:
        if self.description.error:
            return Cell(self.case, self.pipeline, Status.ERROR, reason=self.description.error)
        file, defects = self.parent.case.file, baselines.records.defects
        request = CellRequest(self.case, self.pipeline, collection.environment, defects)
        # A process group never goes without a trace, and ranks inherit DTensor's caches.
        if collection.options.isolate or self.description.distributed:
            return _compare(baselines, collection.runner.run(file, request))
        return _compare(baselines, self.parent.process.run(request))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _compare(baselines: Baselines, cell: Cell) -> Cell:
    """Compare the cell with its records. An unreadable snapshot makes it an `error`."""
    try:
        return baselines.compare(cell)
    except InputError as error:
        return replace(cell, status=Status.ERROR, reason=str(error))
