"""Cells whose mesh has real ranks: one process each, which talk over loopback."""
