"""Snapshots of any graph's metadata, for syrupy's own fixture in the user's own tests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from conformance.baselines.snapshots.cell_files import read_snapshot
from conformance.baselines.snapshots.differences import diff_texts
from conformance.baselines.snapshots.text import stage_text


class MetadataSnapshot(SingleFileSnapshotExtension):
    """A syrupy extension that snapshots the metadata of anything that a flow may yield.

    Use it as `assert program == snapshot(extension_class=MetadataSnapshot)`. The graph is neither
    run nor changed.
    """

    file_extension = "txt"
    _write_mode = WriteMode.TEXT

    def read_snapshot_data_from_location(
        self, *, snapshot_location: str, **_ids: Any
    ) -> str | None:
        return read_snapshot(Path(snapshot_location))

    def diff_lines(self, serialized_data: Any, snapshot_data: Any) -> Iterator[str]:
        """Yield the whole diff. syrupy's own stops a hundred lines after the first change."""
        return diff_texts(snapshot_data, serialized_data)

    def serialize(self, data: Any, **_options: Any) -> str:
        from conformance.capture.flows.describing import as_stage

        return stage_text(as_stage(data))
