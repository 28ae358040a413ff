"""Handing a case's cells to one worker, where they share a witness."""

from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from conformance.records.selection import Run
from conformance.spec.pipelines import DEFAULT_PIPELINES


class Scheduling:
    def __init__(self, run: Run) -> None:
        self._wanted = run.options.only_cases and not run.options.isolate

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return _ByCase(config, log) if self._wanted and config.option.dist == "load" else None


class _ByCase(LoadScheduling):
    """Cell by cell at the end of a run, or one large case would leave the other workers idle."""

    def _send_tests(self, node: Any, num: int) -> None:
        if len(self.pending) > len(self.nodes) * len(DEFAULT_PIPELINES):
            while 0 < num < len(self.pending) and self._file(num) == self._file(num - 1):
                num += 1
        super()._send_tests(node, num)

    def _file(self, position: int) -> str:
        return str(self.collection[self.pending[position]]).partition("::")[0]
