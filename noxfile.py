"""The project's sessions. `nox -l` lists them."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["cpu", "cuda"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
RECORDED = tomllib.loads(Path("snapshots/environments.toml").read_text(encoding="utf-8-sig"))


def install(session: nox.Session, *groups: str) -> None:
    """The default torch and this package. With `--no-venv`, what is there is used as it is."""
    if session.venv_backend != "none":
        extras = nox.project.dependency_groups(PROJECT, *groups)
        session.install(f"torch=={RECORDED['default']}", *extras, "-e", ".")


@nox.session
def cpu(session: nox.Session) -> None:
    """Run the cases on the CPU. Arguments after `--` go to `conformance run`."""
    install(session)
    session.run("python", "-m", "conformance", "run", *session.posargs)


@nox.session
def cuda(session: nox.Session) -> None:
    """Run the cases on the GPU. Without one it skips, or fails if CONFORMANCE_REQUIRE_CUDA=1."""
    if reason := why_no_gpu():
        stop = session.error if os.environ.get("CONFORMANCE_REQUIRE_CUDA") == "1" else session.skip
        stop(f"no CUDA GPU: {reason}")
    install(session)
    session.run("python", "-m", "conformance", "run", "--device", "cuda", *session.posargs)


def why_no_gpu() -> str | None:
    """Asks the driver, so that nothing has to be installed to find out."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every device"
    if not shutil.which("nvidia-smi"):
        return "nvidia-smi is not on PATH"
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return None if listing.returncode == 0 and "GPU" in listing.stdout else "nvidia-smi lists none"


@nox.session
def tests(session: nox.Session) -> None:
    """Test the harness itself. Arguments after `--` go to pytest."""
    install(session, "tests")
    session.run("python", "-m", "pytest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, and strict mypy on the source."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
