"""What autograd is doing: which node's backward runs, and what an activation checkpoint decides."""

import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from torch.utils import checkpoint

from conformance.data.trace import Phase
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals, internals

_BOOLEANS = {
    True: "MUST_SAVE",
    False: "PREFER_RECOMPUTE",
}  # a policy's answers, as torch reads them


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
            pending += [earlier for earlier, _ in node.next_functions]

    def running(self) -> tuple[int, Phase] | None:
        """Return the sequence number of the autograd node that is at work, and its phase."""
        node = internals.current_autograd_node()
        if node is None:
            return None
        self.watch([node])  # a reentrant backward brings nodes of its own
        seq_nr = internals.seq_nr_getter(node)()
        return seq_nr, "accumulation" if seq_nr in self._finished else "backward"


def hearing_policies(hear: Callable[[Any, str], None]) -> AbstractContextManager[None]:
    """Return a context in which `hear` gets each op, with the name of its policy's answer."""

    def begin(initialise: Any, /, mode: Any, policy: Any, *args: Any, **kwargs: Any) -> None:
        def ask(context: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
            answer = policy(context, op, *args, **kwargs)
            hear(op, _BOOLEANS.get(answer) or getattr(answer, "name", str(answer)))
            return answer

        initialise(mode, ask, *args, **kwargs)

    return hooked((Internals.selective_checkpoint, begin))


def inside_recomputation() -> bool:
    """Whether a checkpoint is running its function again, further up the stack."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return (checkpoint.__file__, "recompute_fn") in (
        (code.co_filename, code.co_name) for code in codes
    )
