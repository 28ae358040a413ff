"""Snapshots of any graph's metadata, for syrupy's own fixture in the user's own tests."""

from typing import Any

from conformance.baselines.snapshots.extension import GraphSnapshots
from conformance.baselines.snapshots.text import stage_text


class MetadataSnapshot(GraphSnapshots):
    """A syrupy extension that snapshots the metadata of anything that a flow may yield.

    Use it as `assert program == snapshot(extension_class=MetadataSnapshot)`. The graph is neither
    run nor changed.
    """

    def serialize(self, data: Any, **_options: Any) -> str:
        from conformance.capture.flows.describing import as_stage

        return stage_text(as_stage(data))
