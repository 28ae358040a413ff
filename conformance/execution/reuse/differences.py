"""Whether two runs of one cell came to the same."""

from conformance.data.results import Cell

# Not the stages, whose ids and sequence numbers count on from earlier cells. The snapshot and the
# coverage say what is in them.
_COMPARED = ("status", "findings", "drift", "snapshot", "coverage", "eager_ops", "captured_ops")


def differences(first: Cell, second: Cell) -> list[str]:
    """The names of the fields that differ."""
    return [name for name in _COMPARED if getattr(first, name) != getattr(second, name)]
