"""Whether cells can run here, and on that device. A run never falls back to another one."""

import os
import subprocess
import sys
from functools import cache

from conformance.basics.errors import InputError

_PROBE = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def require_posix() -> None:
    if not hasattr(os, "fork"):
        raise InputError(
            "running cells needs fork and process groups, which this system lacks: "
            "use Linux or macOS, or WSL on Windows"
        )


@cache
def require_device(device: str) -> None:
    require_posix()
    # In another process: one that has touched CUDA can no longer fork.
    if device == "cuda" and subprocess.run([sys.executable, "-c", _PROBE], check=False).returncode:
        raise InputError("--device cuda: this torch sees no CUDA GPU")
