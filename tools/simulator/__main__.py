"""Run a command on the simulated GPU."""

import os
import sys
from pathlib import Path

import click

from tools.project import run
from tools.simulator.build import REPOSITORY, RUNTIME, SOURCES, build, cuda_headers


def environment(libraries: Path) -> dict[str, str]:
    """Return the variables that give a process, and each that it starts, the simulated GPU."""
    return {
        **os.environ,
        "CONFORMANCE_SIMULATED_GPU": "1",
        # By its name alone, since a path in LD_PRELOAD cannot hold a space.
        "LD_PRELOAD": _prepended("LD_PRELOAD", RUNTIME),
        "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", libraries),
        "PYTHONPATH": _prepended("PYTHONPATH", SOURCES / "startup", REPOSITORY),
        # What AOTInductor needs of the CUDA toolkit, whether or not this machine has one.
        "CUDA_HOME": str(libraries),
        "CPLUS_INCLUDE_PATH": _prepended("CPLUS_INCLUDE_PATH", *cuda_headers()),
        "LIBRARY_PATH": _prepended("LIBRARY_PATH", libraries),
        # Inductor's own launcher would hand a kernel's machine code straight to the driver.
        "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
        # A kernel that another process has compiled comes back without its Python function.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Inductor keeps the winners of its benchmarks there, and a real GPU must not inherit ours.
        "TORCHINDUCTOR_CACHE_DIR": os.environ.get("TORCHINDUCTOR_CACHE_DIR")
        or str(libraries / "inductor"),
    }


def _prepended(variable: str, *entries: str | Path) -> str:
    return os.pathsep.join(str(entry) for entry in (*entries, os.environ.get(variable)) if entry)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
def main(command: tuple[str, ...]) -> None:
    """Run COMMAND on the simulated GPU, which is built first if need be.

    `python` in COMMAND is this interpreter, for whose torch the simulator is built.
    """
    program = sys.executable if command[0] == "python" else command[0]
    variables = environment(build())
    try:
        os.execvpe(program, [program, *command[1:]], variables)
    except OSError as error:
        raise click.UsageError(f"cannot run {program}: {error.strerror}") from None


if __name__ == "__main__":
    run(main)
