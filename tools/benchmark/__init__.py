"""The speed and memory targets, each as a ratio within one run. docs/performance.md has figures."""
