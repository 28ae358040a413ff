"""Checks that this machine has the programs with which Inductor builds its kernels."""

import os
import shutil
import sysconfig
from pathlib import Path

from conformance.data.errors import InputError, UnsupportedError
from conformance.torch_internals.names import internals


def require_compiler(device: str) -> None:
    """Name what is missing, before a failed build can be mistaken for a fault of torch's."""
    if device == "cuda":
        _require_c_compiler()
        return
    try:
        internals.cpp_compiler()
    except internals.InvalidCxxCompiler:
        raise InputError(
            "Inductor needs a C++ compiler and found none: install g++, or name one in CXX"
        ) from None


def _require_c_compiler() -> None:
    """Check for what Triton needs to build the Python extension that launches its kernels."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, names)):
        raise InputError("Triton needs a C compiler and found none: install gcc, or name one in CC")
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    if not header.exists():
        raise InputError(
            f"Triton's C compiler needs {header}: install Python's headers, such as python3-dev"
        )


def require_toolkit(device: str) -> None:
    """Check for the CUDA toolkit, which AOTInductor compiles against and pip's torch lacks."""
    if device != "cuda":
        return
    from torch.utils import cpp_extension  # it asks for the GPU as it is imported

    home = cpp_extension.CUDA_HOME
    if home is None or not Path(home).is_dir():
        raise UnsupportedError(
            "needs the CUDA toolkit: install it, or name its folder in CUDA_HOME"
        )
