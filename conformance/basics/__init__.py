"""Helpers that know nothing of torch or of cases: errors, files, links, notes and entry points."""
