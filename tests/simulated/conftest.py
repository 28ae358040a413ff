"""These tests need the simulated GPU, which `nox -s cuda_simulated` runs them on."""

from support import DEVICE

collect_ignore_glob = [] if DEVICE == "cuda" else ["*"]
