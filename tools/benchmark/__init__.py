"""Measure the speed and memory targets of docs/reference/performance.md."""
