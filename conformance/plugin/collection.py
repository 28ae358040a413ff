"""Collecting case files as cells, and running each."""

import hashlib
import random
import re
from collections import Counter
from collections.abc import Generator, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from conformance.basics.errors import InputError
from conformance.data.plain import Plain
from conformance.data.results import LOAD, Cell, Environment, Shard, Status
from conformance.execution.cell import CellRequest, current_environment
from conformance.execution.loading import Description
from conformance.execution.runner import Runner
from conformance.records.baselines import Baselines
from conformance.records.options import RunOptions
from conformance.report.wording import failure_text, known_slugs
from conformance.spec.pipelines import PROBE

# Warming a pipeline costs about as much as running this many of its cells cold.
_WORTH_WARMING = 4
_CELL_ID = re.compile(r"::(.*)\[([^\[\]]*)\]$")


class Delivery(Plain, frozen=True):
    """A cell's result on its way from a worker to the process that reports."""

    cell: Cell
    environment: Environment
    shard: Shard | None
    defects: dict[str, str]
    snapshots: str | None


def cell_named(nodeid: str) -> tuple[str, str] | None:
    match = _CELL_ID.search(nodeid)
    return (match[1], match[2]) if match else None


class Collection:
    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.files = options.files()
        self.runner = Runner(options.device, options.limits)
        self.shard: Shard | None = None
        self.cells_per_pipeline: Counter[str] = Counter()
        self.baselines = cache(lambda suite: Baselines(suite, options, self.environment))
        self.describe = self.runner.describer(self.files)

    @cached_property
    def environment(self) -> Environment:
        return current_environment(self.options.device)

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        others = yield
        if self.case_file(file_path):
            # In place of pytest's own collector, which would import the file into this process.
            return [CaseFile.from_parent(parent, path=file_path, collection=self)]
        return [] if parent.config.option.case_paths else others

    def case_file(self, path: Path) -> Path | None:
        """A link inside a suite is a case under the link's own name."""
        return next((each for each in (path, path.resolve()) if each in self.files), None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> pytest.Dir | None:
        """Never as a package, whose `__init__.py` pytest would import into this process."""
        ours = parent.config.option.case_paths or any(map(path.is_relative_to, self.options.paths))
        return pytest.Dir.from_parent(parent, path=path) if ours else None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.options.shard:
            items[:] = self._take_shard(items, *self.options.shard)
        if self.options.shuffle is not None:
            random.Random(self.options.shuffle).shuffle(items)
        self.cells_per_pipeline.update(i.pipeline for i in items if isinstance(i, CellItem))

    def _take_shard(self, items: list[pytest.Item], index: int, count: int) -> list[pytest.Item]:
        """Dealt out pipeline by pipeline, so that each shard gets its share of the slow ones."""
        cells = sorted((i.pipeline, i.case) for i in items if isinstance(i, CellItem))
        self.shard = Shard(index, count, hashlib.sha256(repr(cells).encode()).hexdigest()[:16])
        ours = set(cells[index - 1 :: count])
        return [i for i in items if not isinstance(i, CellItem) or (i.pipeline, i.case) in ours]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CellItem) and call.when == "call" and item.delivery:
            # pytest-xdist carries a report's extra attributes, if they are plain.
            vars(report)["conformance"], item.delivery = item.delivery, None
        return report

    def pipelines(self, description: Description) -> list[str]:
        asked = self.options.pipelines
        if description.error:
            return [LOAD]
        if description.any_pipeline and asked:
            return [name for name in dict.fromkeys(asked) if name != PROBE]
        return [name for name in description.pipelines if not asked or name in asked]


class CaseFile(pytest.File):
    def __init__(self, *, collection: Collection, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.collection = collection
        self.file = collection.case_file(self.path) or self.path
        self.suite = collection.files[self.file]

    def collect(self) -> Iterator[pytest.Item]:
        description = self.collection.describe(self.file)
        case = self.suite.case_id(self.file)
        for pipeline in self.collection.pipelines(description):
            item = CellItem.from_parent(self, case=case, pipeline=pipeline, error=description.error)
            item.extra_keyword_matches.update(description.tags)
            yield item


class CellItem(pytest.Item):
    parent: CaseFile

    def __init__(self, *, case: str, pipeline: str, error: str | None, **kwargs: Any) -> None:
        super().__init__(name=f"{case}[{pipeline}]", **kwargs)
        self.case = case
        self.pipeline = pipeline
        self.load_error = error
        self.delivery: str | None = None

    def runtest(self) -> None:
        collection = self.parent.collection
        baselines = collection.baselines(self.parent.suite)
        rerun = collection.options.rerun_command(self.parent.file, self.parent.suite, self.pipeline)
        cell = replace(self._run(collection, baselines), rerun=rerun)
        met = {d.slug: d.summary for d in baselines.defects if d.slug in known_slugs(cell)}
        folder = str(baselines.folder) if baselines.folder else None
        delivery = Delivery(cell, collection.environment, collection.shard, met, folder)
        self.delivery = msgspec.json.encode(delivery).decode()
        if cell.status.is_bad:
            pytest.fail(failure_text(cell), pytrace=False)
        if cell.status is Status.KNOWN:
            pytest.xfail(", ".join(known_slugs(cell)))
        if cell.status is Status.UNSUPPORTED:
            pytest.skip(cell.reason or "")

    def _run(self, collection: Collection, baselines: Baselines) -> Cell:
        if self.load_error:
            return Cell(self.case, self.pipeline, Status.ERROR, reason=self.load_error)
        request = CellRequest(self.case, self.pipeline, collection.environment, baselines.defects)
        many = collection.cells_per_pipeline[self.pipeline] >= _WORTH_WARMING
        cell = collection.runner.run(self.parent.file, request, worth_warming=many)
        try:
            return baselines.settle(cell)
        except InputError as error:  # an unreadable snapshot
            return replace(cell, status=Status.ERROR, reason=str(error))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
