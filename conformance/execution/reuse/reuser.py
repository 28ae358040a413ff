"""Cells in a long-lived process. Only a fresh process's word can make one red."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from conformance.basics.notes import listening
from conformance.data.results import Cell
from conformance.data.watched import Watched
from conformance.execution.cell import CellRequest
from conformance.execution.isolation import Confined, Isolated
from conformance.execution.reuse.differences import differences
from conformance.execution.runner import Runner, as_cell
from conformance.execution.warm import import_torch, is_warm, warm


class Reuser:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._process: Confined[Any] | None = None
        self._watched: dict[Path, list[Watched]] = {}  # of the latest case only

    def run(
        self,
        path: Path,
        request: CellRequest,
        settle: Callable[[Cell], Cell],
        would_record: Callable[[Cell], bool],
        *,
        worth_warming: bool,
    ) -> Cell:
        """`settle` gives a cell its final verdict. What would be recorded is run again as well."""
        self._prepare(request.pipeline, worth_warming)
        watched = self._watched.get(path, [])
        self._watched = {path: watched}
        was_fresh = self._process is None and not watched
        with listening(Watched, watched.append):
            cell = settle(self._serve(path, replace(request, watched=watched), worth_warming))
        if was_fresh or not (cell.status.is_bad or would_record(cell)):
            return cell
        fresh = settle(self._runner.run(path, request))
        if not (differing := differences(cell, fresh)):
            return fresh
        self.retire()
        watched.clear()
        remark = (
            f"after other cells in one process it was {cell.status}, and differed in its "
            f"{', '.join(differing)}; this is the verdict of a fresh process"
        )
        return msgspec.structs.replace(fresh, remark=remark)

    def retire(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _prepare(self, pipeline: str, worth_warming: bool) -> None:
        """Where cells fork, this process is warmed, so that every later one starts warm."""
        import_torch(self._runner.device)
        if self._runner.forks and worth_warming and not is_warm(pipeline):
            self.retire()
            warm(pipeline)

    def _serve(self, path: Path, request: CellRequest, worth_warming: bool) -> Cell:
        from conformance.execution.reuse.serving import serve, survey

        start, limits, keep = time.monotonic(), self._runner.limits, False
        work = partial(serve, path, request, limits, worth_warming=worth_warming)
        try:
            if self._process:
                self._process.give(work, limits)
            else:
                if self._runner.forks:
                    survey()
                self._process = self._runner.begin(work)
            result = self._process.result()
            served = result.value
            keep = bool(served and not served.left and not self._process.has_left_processes())
        finally:
            if not keep:
                self.retire()
        cell = served.cell if served else None
        return as_cell(Isolated(cell, result.failure, result.output), request, start)
