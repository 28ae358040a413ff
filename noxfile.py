"""The project's sessions. `nox -l` lists them, and arguments after `--` go to what they run."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import nox

nox.options.sessions = ["cpu", "cuda"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
RECORDED = tomllib.loads(Path("snapshots/environments.toml").read_text(encoding="utf-8-sig"))
RELEASES = sorted(RECORDED["releases"]["cpu"], key=lambda each: [*map(int, each.split("."))])
DEPENDENCIES = PROJECT["project"]["dependencies"]
# torch is pinned apart, and uv is a program, which has to be on each session's PATH.
LIBRARIES = [each for each in DEPENDENCIES if not each.startswith(("torch", "uv"))]

DAMAGED_TOOLCHAINS = "tests/capture/test_toolchains.py"

_WHERE = "import sysconfig as s; print(s.get_config_var('SOABI'), s.get_path('purelib'))"


def install(session: nox.Session, *packages: str, torch: bool = True, device: str = "cpu") -> None:
    """This package, with the default torch. With `--no-venv`, what is there is used as it is."""
    if session.venv_backend != "none":
        share(session, *[f"torch=={RECORDED['default']}"] * torch, *LIBRARIES, device=device)
        session.install("--no-deps", "-e", ".")
        session.install("uv", *packages)


def share(session: nox.Session, *packages: str, device: str) -> None:
    """Install packages once for all sessions, in a folder that each puts on its path."""
    where = session.run_install("python", "-c", _WHERE, silent=True, log=False)
    if not isinstance(where, str):  # --no-install
        return
    abi, site_packages = where.splitlines()[-1].split(maxsplit=1)
    # By device too: one version of torch is a CPU or a CUDA build, as the index has it.
    digest = hashlib.sha256(repr((abi, device, packages)).encode()).hexdigest()[:12]
    folder = session.cache_dir.resolve() / digest
    if not folder.exists():
        # Not `session.create_tmp()`, which moves TMPDIR into the checkout for all that follows.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, "packages")
            session.install("--target", str(unfinished), *packages)
            if not folder.exists():  # another nox may have been faster
                unfinished.rename(folder)
    Path(site_packages, "shared-packages.pth").write_text(f"{folder}\n", encoding="utf-8")


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


def tool(session: nox.Session, name: str, *arguments: str) -> None:
    session.run("python", "-m", f"tools.{name}", *arguments, *session.posargs)


def run_cases(session: nox.Session, *arguments: str) -> None:
    session.run("python", "-m", "conformance", "run", *arguments, *session.posargs)


@nox.session
def cpu(session: nox.Session) -> None:
    """Run the cases on the CPU. Arguments after `--` go to `conformance run`."""
    install(session)
    run_cases(session)


@nox.session
def cuda(session: nox.Session) -> None:
    """Run the cases on the GPU. Without one it skips, or fails if CONFORMANCE_REQUIRE_CUDA=1."""
    if reason := why_no_gpu():
        stop = session.error if os.environ.get("CONFORMANCE_REQUIRE_CUDA") == "1" else session.skip
        stop(f"no CUDA GPU: {reason}")
    install(session, device="cuda")
    run_cases(session, "--device", "cuda")


def why_no_gpu() -> str | None:
    """Asks the driver, so that nothing has to be installed to find out."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every device"
    if not shutil.which("nvidia-smi"):
        return "nvidia-smi is not on PATH"
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return None if listing.returncode == 0 and "GPU" in listing.stdout else "nvidia-smi lists none"


@nox.session(venv_backend="none")
def wheels(session: nox.Session) -> None:
    """Download into build/wheels what an offline GPU machine needs beside torch and numpy."""
    target = ["--python-version=3.12", "--only-binary=:all:"]
    target += [f"--platform={each}_x86_64" for each in ("manylinux_2_28", "manylinux2014")]
    needed = [each for each in LIBRARIES if not each.startswith(("numpy", "setuptools"))]
    shutil.rmtree("build/wheels", ignore_errors=True)  # two versions of one would not install
    download = ["pip", "download", "--dest=build/wheels", *target, *session.posargs]
    session.run(sys.executable, "-m", *download, "nox", *needed)


def release_tags(version: str) -> list[str]:
    return ["oldest"] * (version == RELEASES[0]) + ["newest"] * (version == RELEASES[-1])


@nox.session
@nox.parametrize("torch", [nox.param(each, id=each, tags=release_tags(each)) for each in RELEASES])
def release(session: nox.Session, torch: str) -> None:
    """Run the cases on a recorded release. The tags `oldest` and `newest` select those two."""
    install(session, torch=torch == RECORDED["default"])
    tool(session, "release", torch)


@nox.session
def fake_cuda(session: nox.Session) -> None:
    """Test the device plumbing with fake CUDA tensors, on a CUDA build. It needs no GPU."""
    install(session, torch=False)
    tool(session, "fake_cuda")


@nox.session
def rehearsal(session: nox.Session) -> None:
    """Rehearse Inductor's GPU-only graph passes on the CPU. It is no CUDA result."""
    install(session)
    tool(session, "rehearsal")


@nox.session
def update(session: nox.Session) -> None:
    """Record snapshots: of all releases, of those named, or from `--report FILE`."""
    applies = any(each.startswith("--report") for each in session.posargs)
    install(session, torch=not applies)
    tool(session, "update")


@nox.session
def prune(session: nox.Session) -> None:
    """Delete the snapshots that no cell reads."""
    install(session, torch=False)
    session.run("python", "-m", "conformance", "prune", *session.posargs)


@nox.session
def upstream(session: nox.Session) -> None:
    """Record torch's newest release, and compare a nightly with it."""
    install(session, torch=False)
    tool(session, "upstream")


@nox.session
def tests(session: nox.Session) -> None:
    """Test the harness itself. Arguments after `--` go to pytest."""
    install(session, *group("tests"))
    session.run("python", "-m", "pytest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy, the layers, orphaned snapshots, and whether the table of defects is current."""
    install(session, *group("lint"), torch=False)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("python", "-m", "conformance", "prune", "--check")
    session.run("python", "-m", "tools.known_defects", "--check")
    session.run("lint-imports", "--no-cache", "--no-logo")
    session.run("mypy")


@nox.session
def faults(session: nox.Session) -> None:
    """Plant faults in graphs and in torch, and measure how many the rules catch."""
    install(session, *group("tests"))
    tool(session, "faults")


@nox.session
def exportdb(session: nox.Session) -> None:
    """Check the examples of torch's ExportDB."""
    install(session)
    tool(session, "exportdb")


@nox.session
def models(session: nox.Session) -> None:
    """Audit real architectures: all of tools/zoo, or those named after `--`."""
    install(session, *group("zoo"), torch=False)
    tool(session, "models")


@nox.session
def opinfo(session: nox.Session) -> None:
    """Audit torch's samples of its operators and modules: all, those named, or `--shard I/N`."""
    install(session, "expecttest")
    tool(session, "opinfo")


@nox.session
def toolchains(session: nox.Session) -> None:
    """Run the cases of other people's toolchains. Arguments after `--` go to `conformance run`."""
    install(session, *group("toolchains"))
    run_cases(session, "cases/toolchains")
    session.run("python", "-m", "pytest", "-n0", DAMAGED_TOOLCHAINS, "-k", "not executorch")
    session.run("python", "-m", "tools.narrowness", "toolchains/")


@nox.session
def executorch(session: nox.Session) -> None:
    """Run the cases of ExecuTorch's lowering, on the torch that it needs."""
    install(session, *group("executorch"), torch=False)
    run_cases(session, "cases/toolchains", "-k", "executorch")
    session.run("python", "-m", "pytest", "-n0", DAMAGED_TOOLCHAINS, "-k", "executorch")


@nox.session
def shrinking(session: nox.Session) -> None:
    """Measure how far reproducers of real architectures shrink."""
    install(session, *group("zoo"), torch=False)
    tool(session, "shrinking")


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure what the harness costs."""
    install(session, "transformers")
    tool(session, "benchmark")
