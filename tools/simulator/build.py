"""Compile the simulator's two libraries against the installed torch."""

import hashlib
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from conformance.data.errors import InputError

SOURCES = Path(__file__).parent
REPOSITORY = SOURCES.parents[1]

# The runtime has the name of the driver's library, so that whoever opens that one gets this one.
RUNTIME = "libcuda.so.1"
KERNELS = "libsimulated_kernels.so"


def build() -> Path:
    """Return the folder with both libraries. They are compiled once for each torch and source."""
    torch = _cuda_13_torch()
    files = [torch / "version.py", *sorted(SOURCES.glob("*.cpp")), *SOURCES.glob("*.h")]
    contents = [sys.version.encode(), *(file.read_bytes() for file in files)]
    digest = hashlib.sha256(b"".join(contents)).hexdigest()[:12]
    folder = REPOSITORY / "build" / "simulator" / digest
    if not folder.exists():
        print(f"Building the simulated GPU in {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, "libraries")
            unfinished.mkdir()
            _compile_libraries(torch, unfinished)
            if not folder.exists():  # another process may have been faster
                unfinished.rename(folder)
    return folder


def _cuda_13_torch() -> Path:
    """Find the installed torch's folder without importing it. Raise unless it is for CUDA 13."""
    torch = _package("torch")
    version = runpy.run_path(str(torch / "version.py"))
    if sys.platform != "linux" or not (version["cuda"] or "").startswith("13."):
        raise InputError(
            "the simulated GPU needs Linux and a build of torch for CUDA 13, "
            f"and this is torch {version['__version__']}: run `nox -s cuda_simulated`"
        )
    return torch


def _package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"the simulated GPU needs {name}, which comes with PyPI's torch")
    return Path(spec.submodule_search_locations[0])


def cuda_headers() -> list[Path]:
    """Return the folders of CUDA's headers. NVIDIA's wheel lacks crt/, which comes with Triton."""
    wheels = _package("nvidia") / "cu13/include", _package("triton") / "backends/nvidia/include"
    return [*wheels, SOURCES / "include"]


def _compile_libraries(torch: Path, folder: Path) -> None:
    _compile("runtime.cpp", folder / RUNTIME, *(f"-isystem{path}" for path in cuda_headers()))
    (folder / "libcuda.so").symlink_to(RUNTIME)  # for a linker's -lcuda
    headers = [f"-isystem{torch / 'include'}", f"-isystem{sysconfig.get_path('include')}"]
    libraries = [f"-L{torch / 'lib'}", "-ltorch_cpu", "-lc10"]
    _compile("kernels.cpp", folder / KERNELS, *headers, *libraries)


def _compile(source: str, library: Path, *options: str) -> None:
    compiler = os.environ.get("CXX", "g++")
    if not shutil.which(compiler):
        raise InputError("the simulated GPU needs a C++ compiler: install g++, or name one in CXX")
    command = [compiler, "-std=c++20", "-Wall", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    command += [str(SOURCES / source), "-o", str(library), *options]
    if subprocess.run(command, check=False).returncode:
        raise InputError(f"{compiler} could not compile {source}; its message is above")
