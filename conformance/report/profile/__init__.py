"""From a trace of `torch.profiler` to the source lines of its compiled kernels."""
