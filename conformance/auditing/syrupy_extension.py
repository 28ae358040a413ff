"""Snapshots of any graph's metadata, for syrupy's own fixture in the user's own tests."""

from typing import Any

from conformance.records.snapshots.extension import GraphSnapshots
from conformance.records.snapshots.text import stage_text


class MetadataSnapshot(GraphSnapshots):
    """`assert program == snapshot(extension_class=MetadataSnapshot)`

    For whatever a flow may yield. The graph is neither run nor changed.
    """

    def serialize(self, data: Any, **_options: Any) -> str:
        from conformance.pipelines.flows.describing import as_stage

        return stage_text(as_stage(data))
