"""The maintainers' scripts, by job. Run one as `python -m tools.NAME` from the repository root."""
