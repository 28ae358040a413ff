"""Auditing: running any model through the pipelines and rules, with no case file or snapshots."""
