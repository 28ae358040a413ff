"""Inside the long-lived process: one cell, and then a look at what it has left behind."""

import gc
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from conformance.basics.notes import tell
from conformance.data.results import Cell
from conformance.execution.cell import CellRequest, run_file
from conformance.execution.reuse.imports import own_imports
from conformance.execution.reuse.namespaces import Namespaces
from conformance.execution.reuse.switches import switches
from conformance.execution.warm import is_warm, warm
from conformance.spec.limits import Limits

_GROWTH = 2  # times its first size, past which a process is not worth keeping


@dataclass(frozen=True)
class Served:
    cell: Cell
    left: tuple[str, ...]  # what is no longer as it was before the cell


class _State:
    def __init__(self) -> None:
        self.namespaces = Namespaces()
        self.switches: dict[str, object] = {}
        self.resident = 0

    def take(self) -> None:
        _tidy()  # or what this process inherited would be put down to its first cell
        self.switches = switches()
        self.namespaces.changes({})
        self.resident = psutil.Process().memory_info().rss

    def changes(self, own: Mapping[str, object]) -> list[str]:
        _tidy()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # raises ever after, once a kernel has failed
            torch.cuda.empty_cache()  # other workers share the GPU
        now, before = switches(), self.switches
        changed = [name for name in now | before if now.get(name) != before.get(name)]
        grown = psutil.Process().memory_info().rss > _GROWTH * self.resident
        return changed + self.namespaces.changes(own) + ["its memory"] * grown


def _tidy() -> None:
    torch.compiler.reset()
    gc.collect()  # torch takes an object out of some registries when it dies
    gc.freeze()  # or each collection would take longer than the last


_state = _State()


def survey() -> None:
    """Find the namespaces to watch, once for all the forks of this process."""
    _state.namespaces.changes({})


def serve(path: Path, request: CellRequest, limits: Limits, *, worth_warming: bool) -> Served:
    if worth_warming and not is_warm(request.pipeline):
        warm(request.pipeline, request.environment.device)
        _state.take()
    elif not _state.switches:
        _state.take()
    tell(limits)
    with warnings.catch_warnings(), own_imports() as own:
        cell = run_file(path, request)
    try:
        return Served(cell, tuple(_state.changes(own)))
    except Exception as error:  # it is in no state to be asked
        return Served(cell, (repr(error),))
