"""Whether two runs of one cell came to the same."""

import re

from conformance.data.plain import without_addresses
from conformance.data.results import Cell

# Not the stages, whose ids and sequence numbers count on from earlier cells. The snapshot and the
# coverage say what is in them.
_COMPARED = ("status", "findings", "drift", "snapshot", "coverage", "eager_ops", "captured_ops")
_GENERATED_FILE = re.compile(r"<eval_with_key>\.\d+")  # counts on too, and errors quote it


def differences(first: Cell, second: Cell) -> list[str]:
    """The names of the fields that differ."""
    return [name for name in _COMPARED if _text(first, name) != _text(second, name)]


def _text(cell: Cell, field: str) -> str:
    return _GENERATED_FILE.sub("", without_addresses(repr(getattr(cell, field))))
