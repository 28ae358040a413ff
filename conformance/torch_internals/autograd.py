"""Where autograd is: in a node's backward, or past it and adding up the gradients that it gave."""

from collections.abc import Iterable
from typing import Any

from conformance.data.trace import Phase
from conformance.torch_internals.names import internals


def next_seq_nr() -> int:
    """Return the sequence number that the next autograd node will get."""
    return int(internals.next_seq_nr())


class Engine:
    """Tells which autograd node is running, and whether its gradients are being accumulated."""

    def __init__(self) -> None:
        self._hooked: set[int] = set()
        self._finished: set[int] = set()

    def watch(self, roots: Iterable[Any]) -> None:
        """Hook these autograd nodes and those behind them. Call it before they run."""
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node is None or (seq_nr := internals.seq_nr_getter(node)()) in self._hooked:
                continue
            self._hooked.add(seq_nr)
            node.register_prehook(lambda *_, seq_nr=seq_nr: self._finished.discard(seq_nr))
            node.register_hook(lambda *_, seq_nr=seq_nr: self._finished.add(seq_nr))
            pending += [each for each, _ in node.next_functions]

    def running(self) -> tuple[int, Phase] | None:
        """Return the sequence number of the autograd node that is at work, and its phase."""
        node = internals.current_autograd_node()
        if node is None:
            return None
        self.watch([node])  # a reentrant backward brings nodes of its own
        seq_nr = internals.seq_nr_getter(node)()
        return seq_nr, "accumulation" if seq_nr in self._finished else "backward"
