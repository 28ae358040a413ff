"""Pure functions from a trace to findings. Nothing here imports torch."""
