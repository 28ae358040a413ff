"""The speed and memory targets, each a ratio within one run: docs/reference/performance.md."""
