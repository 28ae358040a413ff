"""A folder of snapshots: one base file per cell, and one more wherever an environment differs."""

from pathlib import Path

from conformance.basics.files import write_atomically
from conformance.data.results import Cell, Environment, Finding, Status
from conformance.records.snapshots.environments import Recorded, Slot, only, read_recorded, slot_of
from conformance.records.snapshots.extension import GraphSnapshots


class Store:
    """The folder as one environment sees it."""

    def __init__(self, folder: Path, recorded: Recorded, slot: Slot) -> None:
        self.folder = folder
        self.recorded = recorded
        self.slot = slot
        self._files = GraphSnapshots()

    def path(self, case: str, pipeline: str, slot: Slot | None = None) -> Path:
        name = pipeline if slot is None else f"{pipeline}.{slot}"
        return self.folder / case / f"{name}.{self._files.file_extension}"

    def _read(self, path: Path) -> str | None:
        return self._files.read_snapshot_data_from_location(snapshot_location=str(path))

    def baseline(self, case: str, pipeline: str, slot: Slot | None = None) -> str | None:
        own = self._read(self.path(case, pipeline, slot or self.recorded.nearest(self.slot)))
        return own or self._read(self.path(case, pipeline))

    def compare(self, cell: Cell) -> Finding | None:
        if cell.snapshot is None:
            return None
        baseline = self.baseline(cell.case, cell.pipeline)
        if baseline is None:
            message = f"{self.path(cell.case, cell.pipeline)} does not exist"
            supported = cell.status is not Status.UNSUPPORTED
            return Finding("snapshot", "missing", message=message) if supported else None
        if self._files.matches(serialized_data=cell.snapshot, snapshot_data=baseline):
            return None
        diff = "\n".join(self._files.diff_lines(cell.snapshot, baseline))
        return Finding("snapshot", "changed", message=diff)

    def write(self, case: str, pipeline: str, text: str) -> bool:
        """Record the text, and say whether that changed anything.

        Other environments resolve to the same text after every single step, so an interruption
        leaves at worst a redundant file.
        """
        if self.baseline(case, pipeline, self.slot) == text:
            return False
        base_path = self.path(case, pipeline)
        base = self._read(base_path)
        overrides = {
            slot: self.path(case, pipeline, slot) for slot in {*self.recorded.slots, self.slot}
        }
        if self.slot == self.recorded.base:
            for slot, path in overrides.items():
                if base is not None and slot != self.slot and not path.exists():
                    write_atomically(path, base)
            write_atomically(base_path, base := text)
        if text == base:
            overrides[self.slot].unlink(missing_ok=True)
        else:
            write_atomically(overrides[self.slot], text)
        for path in overrides.values():
            if base is not None and self._read(path) == base:
                path.unlink()
        return True


def open_store(folder: Path, environment: Environment) -> Store:
    return Store(folder, read_recorded(folder) or only(environment), slot_of(environment))
