"""Which build of torch `import torch` gives, found without importing it."""

import importlib.metadata
import importlib.util
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from conformance.baselines.versions import is_release
from conformance.data.errors import InputError


@dataclass(frozen=True)
class Build:
    version: str
    commit: str  # empty for an installed release, which its version identifies


def imported_build() -> Build:
    """Describe the torch that this process imports, which need not be the installed one."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise InputError("there is no torch to import: pip install torch")
    folder = Path(spec.origin).parent
    version, commit = read_version(folder)
    version = str(getattr(sys.modules.get("torch"), "__version__", version))
    try:
        Version(version)
    except InvalidVersion:
        raise InputError(
            f"the torch in {folder} has the version {version!r}, which is not like 2.14.0a0+git1a2b"
        ) from None
    return Build(version, "" if is_release(version) and _is_installed(folder) else commit)


def read_version(folder: Path) -> tuple[str, str]:
    """Return the version and the commit of the torch package in this folder."""
    file = folder / "version.py"
    if not file.is_file():
        raise InputError(f"the torch in {folder} is not built: it has no {file.name}")
    names = runpy.run_path(str(file))
    return str(names["__version__"]), str(names.get("git_version") or "")


def _is_installed(folder: Path) -> bool:
    installed = importlib.metadata.distributions(name="torch", path=[str(folder.parent)])
    return any(True for _ in installed)
