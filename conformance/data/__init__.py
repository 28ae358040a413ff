"""Frozen, serialisable data: traces, findings and reports, and the words that they share."""
