"""Handing a case's cells to one worker, where they share a process and a witness."""

from itertools import takewhile
from typing import Any

from xdist.scheduler import LoadScheduling

from conformance.data.pipelines import DEFAULT_PIPELINES


class ByCase(LoadScheduling):
    """An xdist scheduler that keeps the cells of a case together.

    It leaves the last cells to xdist, so that no worker is left idle.

    `--dist loadfile` would not do: it runs a cell again and again if that kills its worker.
    """

    collection: list[str] | None

    def schedule(self) -> None:
        first, *others = self.node2collection.values()
        is_large = len(first) > self._last_cells()
        if self.collection is None and is_large and all(cells == first for cells in others):
            # With these set, xdist asks `check_schedule` for each worker's first cells too.
            self.collection, self.pending[:] = first, range(len(first))
        super().schedule()

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        queue = self.node2pending[node]
        # A worker starts a cell only once it knows the next.
        while len(self.pending) > self._last_cells() and len(queue) < 2 and not node.shutting_down:
            cells = self._next_case()
            del self.pending[: len(cells)]
            queue.extend(cells)
            node.send_runtest_some(cells)
        if len(self.pending) <= self._last_cells():
            super().check_schedule(node, duration)

    def _last_cells(self) -> int:
        return len(self.nodes) * len(DEFAULT_PIPELINES)

    def _next_case(self) -> list[int]:
        file = self._file(self.pending[0])
        return list(takewhile(lambda index: self._file(index) == file, self.pending))

    def _file(self, index: int) -> str:
        assert self.collection is not None
        return self.collection[index].partition("::")[0]
