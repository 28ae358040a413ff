"""Reading and comparing snapshot files with syrupy, without its session.

A syrupy session deletes the snapshots that a run did not reach, and writes from every worker. We
use its extension interface alone, so that neither can happen.
"""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from conformance.data.files import read_text


class GraphSnapshots(SingleFileSnapshotExtension):
    """The syrupy extension for our snapshots: one text file each."""

    file_extension = "txt"
    _write_mode = WriteMode.TEXT

    def read_snapshot_data_from_location(
        self, *, snapshot_location: str, snapshot_name: str = "", session_id: str = ""
    ) -> str | None:
        path = Path(snapshot_location)
        # Editors add and strip final newlines, and that is no change of metadata.
        return read_text(path).rstrip("\n") + "\n" if path.is_file() else None

    def diff_lines(self, serialized_data: Any, snapshot_data: Any) -> Iterator[str]:
        """Yield the whole diff. syrupy's own stops a hundred lines after the first change."""
        old, new = snapshot_data.splitlines(), serialized_data.splitlines()
        return difflib.unified_diff(old, new, "snapshot", "this run", n=2, lineterm="")
