"""A folder of snapshots, as one environment reads and records it."""

from dataclasses import dataclass, replace
from pathlib import Path

from conformance.data.results import Cell, Environment, Finding, Status
from conformance.records.snapshots.environments import Recorded, Slot, only, read_recorded, slot_of
from conformance.records.snapshots.extension import GraphSnapshots
from conformance.records.snapshots.folder import locked
from conformance.records.snapshots.formats import agree, comparable, format_of, in_format
from conformance.records.snapshots.layers import Layers, as_stored, base_path


@dataclass(frozen=True)
class Store:
    folder: Path
    recorded: Recorded
    slot: Slot

    def layers(self, case: str, pipeline: str) -> Layers:
        return Layers.read(self.folder / case / pipeline)

    def source(self, layers: Layers) -> Slot:
        """Whose text this environment reads. One that is not listed may have some of its own."""
        return (
            self.slot if str(self.slot) in layers.overridden else self.recorded.nearest(self.slot)
        )

    def baseline(self, case: str, pipeline: str) -> str | None:
        layers = self.layers(case, pipeline)
        return layers.text(str(self.source(layers)))

    def compare(self, cell: Cell) -> Finding | None:
        if cell.snapshot is None:
            return None
        with locked(self.folder, writing=False):
            baseline = self.baseline(cell.case, cell.pipeline)
        if baseline is None:
            message = f"{base_path(self.folder / cell.case / cell.pipeline)} does not exist"
            supported = cell.status is not Status.UNSUPPORTED
            return Finding("snapshot", "missing", message=message) if supported else None
        ours, theirs = comparable(as_stored(cell.snapshot), baseline)
        if GraphSnapshots().matches(serialized_data=ours, snapshot_data=theirs):
            return None
        diff = "\n".join(GraphSnapshots().diff_lines(ours, theirs))
        return Finding("snapshot", "changed", message=diff)

    def write(self, case: str, pipeline: str, text: str) -> bool:
        """Record the text, and say whether this environment read another before."""
        layers, text = self.layers(case, pipeline), as_stored(text)
        source = self.source(layers)
        old = layers.text_if_intact(str(source))
        if old and source == self.slot and format_of(text) < format_of(old) and agree(text, old):
            text = old  # an old report must not take away what it knows nothing of
        is_base = self.slot == self.recorded.base
        readable = _repaired(layers, text) if is_base else layers
        texts = {slot: readable.text(slot) for slot in self._slots(layers) - {str(self.slot)}}
        self._save(layers, text if is_base else layers.base, texts | {str(self.slot): text})
        return text != old

    def tidy(self, case: str, pipeline: str) -> None:
        """Bring a cell's files into their shortest form. Nobody reads anything else for it."""
        layers = self.layers(case, pipeline)
        self._save(layers, layers.base, {slot: layers.text(slot) for slot in self._slots(layers)})

    def _slots(self, layers: Layers) -> set[str]:
        return {*map(str, self.recorded.slots), *layers.overridden}

    def _save(self, layers: Layers, base: str | None, texts: dict[str, str | None]) -> None:
        # Without an override, even an empty one, an unlisted environment reads its neighbour's.
        listed = set(map(str, self.recorded.slots))
        own = {slot: t for slot, t in texts.items() if t and (t != base or slot not in listed)}
        layers.replace_with(base, own)


def _repaired(layers: Layers, base: str) -> Layers:
    """A base that was edited by hand is mended by recording the text that its differences fit."""
    is_intact = all(map(layers.text_if_intact, layers.overridden))
    mended = in_format(base, format_of(layers.base or base))
    return layers if is_intact else replace(layers, base=mended)


def open_store(folder: Path, environment: Environment) -> Store:
    return Store(folder, read_recorded(folder) or only(environment), slot_of(environment))
