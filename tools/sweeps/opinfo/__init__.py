"""Audit torch's own samples of its operators and modules."""
