"""Whether a device is there. A run never falls back to another one."""

import subprocess
import sys
from functools import cache

from conformance.basics.errors import InputError

_PROBE = "import sys, torch; sys.exit(not torch.cuda.is_available())"


@cache
def require_device(device: str) -> None:
    # In another process: one that has touched CUDA can no longer fork.
    if device == "cuda" and subprocess.run([sys.executable, "-c", _PROBE], check=False).returncode:
        raise InputError("--device cuda: this torch sees no CUDA GPU")
