"""The project's sessions. `nox -l` lists them, and arguments after `--` go to what they run."""

import hashlib
import os
import re
import runpy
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
RELEASES = sorted(RECORDED["releases"]["cpu"], key=lambda text: [*map(int, text.split("."))])
DEFAULT_TORCH = RECORDED["default"]
# The simulated GPU runs on this release. So does the zoo, and the two share its install.
SIMULATED_TORCH = "2.14.1"
BUILDS = ("cpu", "cuda")
DEPENDENCIES = PROJECT["project"]["dependencies"]
# No cell needs these, and uv is a program, which has to be on each session's PATH.
PER_SESSION = ("expecttest", "uv")
LIBRARIES = [name for name in DEPENDENCIES if not name.startswith(("torch", *PER_SESSION))]

DAMAGED_TOOLCHAINS = "tests/capture/test_toolchains.py"
TORCHAO_READERS = sorted(map(str, Path("cases/readers").glob("torchao_*.py")))
SIMULATED_TESTS = ["tests/run/test_isolation.py", "tests/simulated"]

_NAMES_AN_INDEX = re.compile(r"[^=]*(index|find.links|torch.backend)", re.IGNORECASE)
_LIST_PIP_SETTINGS = ("-m", "pip", "config", "list")
_WHERE = "import sysconfig as s; print(s.get_config_var('SOABI'), s.get_path('purelib'))"


def install(
    session: nox.Session, *packages: str, torch: str | None = DEFAULT_TORCH, cuda: bool = False
) -> None:
    """Install this package and that release of torch. With `--no-venv`, install nothing."""
    if session.venv_backend != "none":
        share_libraries(session, torch, cuda=cuda)
        session.install("--no-deps", "-e", ".")
        session.install(*PER_SESSION, *packages)


def share_libraries(session: nox.Session, torch: str | None, *, cuda: bool) -> None:
    """Install torch and our libraries once, in a folder that each session puts on its path.

    One release of torch is a CPU or a CUDA build, as the index has it. A folder is named after the
    build that it holds, and a CUDA build also serves the sessions that need no GPU.
    """
    where = session.run_install("python", "-c", _WHERE, silent=True, log=False)
    if not isinstance(where, str):  # --no-install
        return
    abi, site_packages = where.splitlines()[-1].split(maxsplit=1)
    digest = hashlib.sha256(
        repr((abi, torch, LIBRARIES, index_settings(session))).encode()
    ).hexdigest()[:12]
    folders = {build: session.cache_dir.resolve() / f"{digest}-{build}" for build in BUILDS}
    usable = [folders["cuda"]] if cuda else list(folders.values())
    if not any(path.exists() for path in usable):
        install_into(session, folders, [*torch_requirements(torch, cuda=cuda), *LIBRARIES])
    folder = next((path for path in usable if path.exists()), None)
    if folder is None:
        session.error(
            f"the build of torch is at fault: pip's index gave a torch {torch} without CUDA. "
            "`pip config list` shows the index; PyPI's build for Linux has CUDA"
        )
    Path(site_packages, "shared-packages.pth").write_text(f"{folder}\n", encoding="utf-8")


def index_settings(session: nox.Session) -> list[str]:
    """Return pip's and uv's settings that say where packages come from, and so in which build."""
    settings = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("UV_")]
    if session.venv_backend != "uv":  # whose environments have no pip
        of_pip = session.run_install("python", *_LIST_PIP_SETTINGS, silent=True, log=False)
        settings += str(of_pip).splitlines()
    return sorted(line for line in settings if _NAMES_AN_INDEX.match(line))


def torch_requirements(torch: str | None, *, cuda: bool) -> list[str]:
    if torch is None:
        return []
    # Where an index has both builds, pip prefers the one whose version ends in `+cpu`.
    return [f"torch=={torch},!={torch}+cpu" if cuda else f"torch=={torch}"]


def install_into(session: nox.Session, folders: dict[str, Path], packages: list[str]) -> None:
    """Install packages into the folder for the build of torch that arrives with them."""
    # Not `session.create_tmp()`, which moves TMPDIR into the checkout for all that follows.
    with tempfile.TemporaryDirectory(dir=session.cache_dir.resolve()) as scratch:
        unfinished = Path(scratch, "packages")
        session.install("--target", str(unfinished), *packages)
        folder = folders[build_in(unfinished)]
        if not folder.exists():  # another nox may have been faster
            unfinished.rename(folder)


def build_in(folder: Path) -> str:
    """`cuda` if the folder holds a CUDA build of torch, and else `cpu`."""
    version_file = folder / "torch" / "version.py"
    has_cuda = version_file.exists() and runpy.run_path(str(version_file))["cuda"]
    return "cuda" if has_cuda else "cpu"


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


def run_tool(session: nox.Session, name: str) -> None:
    session.run("python", "-m", f"tools.{name}", *session.posargs)


def run_conformance(session: nox.Session, *arguments: str) -> None:
    session.run("python", "-m", "conformance", *arguments, *session.posargs)


@nox.session
def cpu(session: nox.Session) -> None:
    """Run the cases on the CPU. Arguments after `--` go to `conformance run`."""
    install(session)
    run_conformance(session, "run")


@nox.session
def cuda(session: nox.Session) -> None:
    """Run the cases on the GPU. Without one it skips, or fails if CONFORMANCE_REQUIRE_CUDA=1."""
    if reason := why_no_gpu():
        stop = session.error if os.environ.get("CONFORMANCE_REQUIRE_CUDA") == "1" else session.skip
        stop(f"no CUDA GPU: {reason}")
    install(session, cuda=True)
    # The machine may bring its own torch. The flag has no effect on one that a GPU has recorded.
    run_conformance(session, "run", "--device", "cuda", "--allow-drift")


def why_no_gpu() -> str | None:
    """Ask the driver, so that nothing has to be installed to find out."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every device"
    if not shutil.which("nvidia-smi"):
        return "nvidia-smi is not on PATH"
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return None if listing.returncode == 0 and "GPU" in listing.stdout else "nvidia-smi lists none"


@nox.session
def cuda_simulated(session: nox.Session) -> None:
    """Run the cases and tests on a simulated GPU. With arguments after `--`, only the cases."""
    install(session, torch=SIMULATED_TORCH, cuda=True)
    simulated = ["python", "-m", "tools.simulator", "python", "-m"]
    session.run(*simulated, "conformance", "run", "--device", "cuda", *session.posargs)
    if not session.posargs:
        session.run(*simulated, "pytest", *SIMULATED_TESTS)


@nox.session(venv_backend="none")
def wheels(session: nox.Session) -> None:
    """Download into build/wheels what an offline GPU machine needs beside torch and numpy."""
    target = ["--python-version=3.12", "--only-binary=:all:"]
    target += [f"--platform={tag}_x86_64" for tag in ("manylinux_2_28", "manylinux2014")]
    needed = [name for name in LIBRARIES if not name.startswith("numpy")]
    shutil.rmtree("build/wheels", ignore_errors=True)  # two versions of one would not install
    download = ["pip", "download", "--dest=build/wheels", *target, *session.posargs]
    session.run(sys.executable, "-m", *download, "nox", *needed)


def release_parameter(version: str) -> nox.param:
    tags = ["oldest"] * (version == RELEASES[0]) + ["newest"] * (version == RELEASES[-1])
    return nox.param(version, id=version, tags=tags)


@nox.session
@nox.parametrize("torch", [*map(release_parameter, RELEASES)])
def release(session: nox.Session, torch: str) -> None:
    """Run the cases on a recorded release. The tags `oldest` and `newest` select those two."""
    install(session, torch=torch if torch == DEFAULT_TORCH else None)
    run_conformance(session, "on", torch, "run")


@nox.session
def update(session: nox.Session) -> None:
    """Record snapshots: of all releases, of those named, or from `--report FILE`."""
    applies = any(argument.startswith("--report") for argument in session.posargs)
    install(session, torch=None if applies else DEFAULT_TORCH)
    run_conformance(session, "update")
    session.run("python", "-m", "tools.docs.known_defects")  # its table has a column per release


@nox.session
def prune(session: nox.Session) -> None:
    """Delete the snapshots that no cell reads."""
    install(session, torch=None)
    run_conformance(session, "prune")


@nox.session
def upstream(session: nox.Session) -> None:
    """Record torch's newest release, and compare a nightly with it."""
    install(session, torch=None)
    run_tool(session, "releases.upstream")


@nox.session
def tests(session: nox.Session) -> None:
    """Test the harness itself. Arguments after `--` go to pytest."""
    install(session, *group("tests"))
    session.run("python", "-m", "pytest", *session.posargs)


@nox.session
@nox.parametrize("part", ["guides", "trainer"], ids=["guides", "trainer"])
def integration(session: nox.Session, part: str) -> None:
    """Run the guides' commands from an installed package, or watch transformers' Trainer."""
    packages, selection = {
        "guides": (group("tests"), ["tests/guides"]),
        "trainer": (("transformers", "accelerate"), ["tests/run/watch", "-k", "trainer"]),
    }[part]
    install(session, *packages)
    session.run("python", "-m", "pytest", "-n0", *selection, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy, the layers, orphaned snapshots, and whether the table of defects is current."""
    install(session, *group("lint"), torch=None)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("python", "-m", "conformance", "prune", "--check")
    session.run("python", "-m", "tools.docs.known_defects", "--check")
    session.run("python", "-m", "tools.docs.reference", "--check")
    session.run("lint-imports", "--no-cache", "--no-logo")
    session.run("mypy")


@nox.session
def faults(session: nox.Session) -> None:
    """Plant faults in graphs and in torch, and measure how many the rules catch."""
    install(session, *group("tests"))
    run_tool(session, "faults")


@nox.session
def patched(session: nox.Session) -> None:
    """Check the patches on a copy of torch: all, or those of the roots named after `--`."""
    install(session)
    run_tool(session, "patched")


@nox.session
def models(session: nox.Session) -> None:
    """Audit real architectures: all of tools/zoo, or those named after `--`."""
    install(session, *group("zoo"), torch=SIMULATED_TORCH)
    run_tool(session, "sweeps.models")


@nox.session
def toolchains(session: nox.Session) -> None:
    """Run the cases of other people's toolchains. Arguments after `--` go to `conformance run`."""
    install(session, *group("toolchains"))
    run_conformance(session, "run", "cases/toolchains", *TORCHAO_READERS)
    session.run("python", "-m", "pytest", "-n0", DAMAGED_TOOLCHAINS, "-k", "not executorch")
    session.run("python", "-m", "tools.faults.narrowness", "toolchains/")


@nox.session
def executorch(session: nox.Session) -> None:
    """Run the cases of ExecuTorch's lowering, on the torch that it needs."""
    install(session, *group("executorch"), torch=None)
    run_conformance(session, "run", "cases/toolchains", "-k", "executorch")
    session.run("python", "-m", "pytest", "-n0", DAMAGED_TOOLCHAINS, "-k", "executorch")


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure what the harness costs: all parts, or those named after `--`."""
    install(session, "transformers")
    run_tool(session, "benchmark")


# The module of `tools` behind each measurement, with the packages and the torch that it needs.
MEASUREMENTS = {
    "exportdb": ("sweeps.exportdb", (), DEFAULT_TORCH),
    "opinfo": ("sweeps.opinfo", (), DEFAULT_TORCH),
    "shrinking": ("sweeps.shrinking", group("zoo"), SIMULATED_TORCH),
    "agreement": ("benchmark.agreement", group("zoo"), SIMULATED_TORCH),
}


@nox.session
@nox.parametrize("name", list(MEASUREMENTS), ids=list(MEASUREMENTS))
def measure(session: nox.Session, name: str) -> None:
    """Take a figure of docs/reference/measurements.md or performance.md."""
    module, packages, torch = MEASUREMENTS[name]
    install(session, *packages, torch=torch)
    run_tool(session, module)
