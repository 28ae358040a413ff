"""Whether cells can run here, and on that device. A run never falls back to another one."""

import os
import platform
import subprocess
import sys
from functools import cache

from conformance.data.errors import InputError

_PROBE = """
suspect = "the build of torch"
try:
    import torch
    if not torch.backends.cuda.is_built():
        raise RuntimeError(f"torch {torch.__version__} was built without CUDA")
    suspect = "the driver"
    torch.cuda.init()
    suspect = "the build of torch"  # it may have no kernels for this GPU
    torch.ones(1, device="cuda").item()
except Exception as error:
    print(f"{suspect} is at fault: {error}")
    raise SystemExit(1)
"""


def require_posix() -> None:
    if not hasattr(os, "fork"):
        raise InputError(
            "running cells needs fork and process groups, which this system lacks: "
            "use Linux or macOS, or WSL on Windows"
        )


def require_torch_compile() -> None:
    """Raise if torch refuses to compile on this Python. Only call it where torch is imported."""
    import torch

    try:
        torch.compile(backend="eager")  # given no model, it only checks
    except RuntimeError as refusal:
        raise InputError(
            f"torch {torch.__version__} cannot compile on Python {platform.python_version()}: "
            f"use another Python or another torch. It says: {refusal}"
        ) from None


@cache
def require_device(device: str) -> None:
    require_posix()
    if device == "cuda" and (reason := _why_no_gpu()):
        raise InputError(f"--device cuda: this torch sees no CUDA GPU: {reason}")


def _why_no_gpu() -> str | None:
    """Say why CUDA does not work, or return None if it does.

    Another process is asked, since one that has touched CUDA can no longer fork.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every device"
    command = [sys.executable, "-c", _PROBE]
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    if probe.returncode == 0:
        return None
    said = probe.stdout.strip().partition("\n")[0]
    return said or f"starting CUDA ended the process with status {probe.returncode}"
