"""The canonical text of a trace, and the files that hold its baselines."""
