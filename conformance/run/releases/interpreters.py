"""Finding or installing an interpreter with a given torch, and making this package run in it."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from conformance.baselines.suite import shipped_cases
from conformance.data.errors import InputError
from conformance.run.devices import require_posix
from conformance.run.releases.cache import build_once, cache_folder, entry, is_built, uv
from conformance.run.torch_build import read_version

_DISTRIBUTION = "fx-conformance"
_RELEASE = re.compile(r"\d+\.\d+(\.\d+)?")
_OLDEST_PYTHON = (3, 11)
_DESCRIBE = """
import importlib.util, json, sys, sysconfig
print(json.dumps({
    "version": sys.version_info[:2],
    "abi": sysconfig.get_config_var("SOABI") or "",
    "packages": [name for name in ("torch", "numpy") if importlib.util.find_spec(name)],
}))
"""


class _Description(msgspec.Struct, frozen=True):
    version: tuple[int, int]
    abi: str
    packages: tuple[str, ...]


def is_release_number(text: str) -> bool:
    return _RELEASE.fullmatch(text) is not None


def full_number(text: str) -> str:
    """Return the full number of a release, such as `2.13.0` for `2.13`."""
    if not is_release_number(text):
        raise InputError(f"{text!r} is not a torch release such as 2.13.0")
    version = Version(text)
    return f"{version.major}.{version.minor}.{version.micro}"


def release_number(text: str) -> str:
    """Return the full number of a release, or raise if it is not supported."""
    release, supported = full_number(text), _requirements()["torch"]
    if release not in supported.specifier:
        raise InputError(f"torch {text} is not supported: {_DISTRIBUTION} needs {supported}")
    return release


def check_torch(name: str) -> None:
    """Raise for a name that `interpreter_for` would refuse, without installing anything."""
    if is_release_number(name):
        release_number(name)
    elif _is_checkout(name):
        read_version(Path(name, "torch"))
    else:
        _describe(_find_interpreter(name))


def interpreter_for(name: str, device: str = "cpu") -> Path:
    """Return the interpreter for `name`: a release, an interpreter or a built checkout.

    A release is installed if need be. A checkout runs in this interpreter.
    """
    require_posix()  # before a release is installed in which no cell could run
    if not is_release_number(name):
        return Path(sys.executable) if _is_checkout(name) else _find_interpreter(name)
    release = release_number(name)
    if _is_installed_here(release, device):
        return Path(sys.executable)
    return build_once(_entry_name(release), partial(_install_release, release)) / "bin" / "python"


def _entry_name(release: str) -> str:
    # A virtual environment lasts only as long as the Python that it links to.
    return f"torch-{release}-{_digest(str(Path(sys.executable).resolve()), _torch_backend())}"


def _torch_backend() -> str:
    return os.environ.get("UV_TORCH_BACKEND", "")


def announce_installs(names: Iterable[str], device: str) -> None:
    """Say what all these torches will take together, before the first of several is fetched."""
    releases = dict.fromkeys(map(release_number, filter(is_release_number, names)))
    missing = [
        release
        for release in releases
        if not (_is_installed_here(release, device) or is_built(entry(_entry_name(release))))
    ]
    if len(missing) > 1:
        _announce(missing)


def _announce(releases: Sequence[str]) -> None:
    """Say what is about to be installed, and about how large it is."""
    size = f"about {len(releases)} GB on disk"
    if sys.platform == "linux" and _torch_backend() != "cpu":
        size = f"a download of several GB each, and about {5 * len(releases)} GB on disk, with CUDA"
        size += " (UV_TORCH_BACKEND=cpu takes builds without it)"
    print(
        f"about to install torch {', '.join(releases)} in {cache_folder()}: {size}\n"
        "Ctrl-C stops this, and `conformance clean` frees the space later",
        file=sys.stderr,
    )


def environment_for(python: Path) -> dict[str, str]:
    """Return the environment variables under which `python` finds the harness.

    Under them it also writes nothing among its own packages.
    """
    if python == Path(sys.executable):
        return dict(os.environ)
    paths = [_link_package(), _install_dependencies(python), os.environ.get("PYTHONPATH")]
    variables = {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    if not python.is_relative_to(cache_folder()):
        variables["PYTHONPYCACHEPREFIX"] = str(entry("bytecode"))
    # uv installs no bytecode, and without any, each import of torch takes several times as long.
    return dict(os.environ) | variables | {"PYTHONDONTWRITEBYTECODE": ""}


def with_torch_of(name: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with a PYTHONPATH under which the named torch is the one imported."""
    paths = _python_path(variables)
    if is_release_number(name):
        paths = [path for path in paths if not _holds_torch(path)]
    elif _is_checkout(name):
        paths = [str(Path(name).absolute()), *paths]
    return {**variables, "PYTHONPATH": os.pathsep.join(paths)}


def _python_path(variables: Mapping[str, str]) -> list[str]:
    return [path for path in variables.get("PYTHONPATH", "").split(os.pathsep) if path]


def _holds_torch(folder: str) -> bool:
    return Path(folder, "torch", "__init__.py").is_file()


def _is_checkout(name: str) -> bool:
    return _holds_torch(name) and not Path(name, "bin", "python").exists()


def _find_interpreter(name: str) -> Path:
    """Find the interpreter that a command, a path or a virtual environment's folder names."""
    # Never resolved: the target of a virtual environment's link is outside that environment.
    found = shutil.which(Path(name, "bin", "python") if Path(name).is_dir() else name)
    if found is None:
        raise InputError(
            f"{name!r} is neither a torch release such as 2.13.0, a checkout nor an interpreter"
        )
    return Path(found).absolute()


def _is_installed_here(release: str, device: str) -> bool:
    """Whether this interpreter has an official build of the release that suits the device.

    What PYTHONPATH brings does not count, as it may be somebody's own build.
    """
    lent = {Path(path).absolute() for path in _python_path(os.environ)}
    own = [path for path in sys.path if Path(path).absolute() not in lent]
    found = next(iter(importlib.metadata.distributions(name="torch", path=own)), None)
    if found is None:
        return False
    installed = Version(found.version)
    official = re.fullmatch(r"cpu|cu\d+" if device == "cpu" else r"cu\d+", installed.local or "cu0")
    return installed.public == release and official is not None


def _install_release(release: str, folder: Path) -> None:
    _announce([release])
    purpose = f"install torch {release}"
    uv("venv", "--no-project", "--python", sys.executable, folder, purpose=purpose)
    packages = [f"torch=={release}", str(_requirements()["numpy"])]
    uv("pip", "install", "--python", folder / "bin" / "python", *packages, purpose=purpose)


def _describe(python: Path) -> _Description:
    """Ask an interpreter about itself, and raise if it is too old or has no torch."""
    try:
        done = subprocess.run(
            [python, "-B", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=python.parent,  # and not a torch checkout, whose `torch` folder would count
            check=False,
        )
        description = msgspec.json.decode(done.stdout.splitlines()[-1], type=_Description)
    except (OSError, IndexError, msgspec.DecodeError):
        raise InputError(f"{python} is not a working Python interpreter") from None
    if description.version < _OLDEST_PYTHON:
        major, minor = description.version
        raise InputError(f"{python} is Python {major}.{minor}; the harness needs 3.11 or later")
    if "torch" not in description.packages:
        raise InputError(f"{python} has no torch")
    return description


def _install_dependencies(python: Path) -> Path:
    """Install the harness's dependencies for an interpreter, and return their folder.

    The interpreter keeps its own torch and numpy.
    """
    description = _describe(python)
    left_out = {*description.packages, "uv"}
    wanted = sorted(
        str(requirement) for name, requirement in _requirements().items() if name not in left_out
    )

    def install(folder: Path) -> None:
        purpose = f"install the harness's dependencies for {python}"
        uv("pip", "install", "--python", python, "--target", folder, *wanted, purpose=purpose)

    return build_once(f"dependencies-{_digest(description.abi, *wanted)}", install)


def _link_package() -> Path:
    """Return a folder that holds only links to this package and its cases.

    The package's real parent folder may hold another torch.
    """
    package = Path(__file__).parents[2]

    def link(folder: Path) -> None:
        folder.mkdir()
        (folder / package.name).symlink_to(package)
        if not shipped_cases().is_relative_to(package):
            (folder / "cases").symlink_to(shipped_cases())

    return build_once(f"package-{_digest(str(package))}", link)


def _requirements() -> dict[str, Requirement]:
    listed = map(Requirement, importlib.metadata.requires(_DISTRIBUTION) or ())
    return {
        requirement.name: requirement
        for requirement in listed
        if not requirement.marker or requirement.marker.evaluate()
    }


def _digest(*texts: str) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:8]
