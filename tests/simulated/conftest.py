"""These tests need the simulated GPU, which `nox -s cuda_simulated` runs them on."""

import os

collect_ignore_glob = [] if os.environ.get("CONFORMANCE_SIMULATED_GPU") == "1" else ["*"]
